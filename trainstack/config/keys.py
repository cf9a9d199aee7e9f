"""Brings flat, nested and mixed keys into one form, guided by the models."""

import json
import types
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel

from ..errors import Findings, nearest
from .models import StackConfig
from .sources import Retyped, Secret, decode

Key = tuple[str, ...]
Value = str | Secret

PLACEHOLDERS = {
    "env": "<VAR>",
    "secrets": "<VAR>",
    "runs": "<id>",
    "teams": "<namespace>",
    "profiles": "<profile>",
    "byProfile": "<profile>",
    "options": "<option>",
    "priorities": "<name>",
}
MAX_KEYS = 5000


def bare(annotation: Any) -> Any:
    while get_origin(annotation) in (Annotated, Union, types.UnionType):
        annotation = get_args(annotation)[0]
    return annotation


def fields_of(kind: Any) -> dict[str, Any]:
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        return {field.alias or name: bare(field.annotation) for name, field in kind.model_fields.items()}
    return {}


def _is_section(kind: Any) -> bool:
    return bool(fields_of(kind)) or get_origin(kind) is dict


def _plain(word: str) -> str:
    return word.lower().replace("_", "").replace("-", "")


def known_keys(kind: Any = StackConfig, key: Key = ()) -> Iterator[str]:
    if get_origin(kind) is dict:
        inner = bare(get_args(kind)[1])
        yield from known_keys(inner, (*key, PLACEHOLDERS[key[-1]]))
    elif fields_of(kind):
        for name, inner in fields_of(kind).items():
            yield from known_keys(inner, (*key, name))
    else:
        yield ".".join(key)


def _shown(key: Key, value: object) -> str | None:
    if isinstance(value, Retyped):
        value = value.text
    hidden = nearest(key[0], ["secrets"])  # also under a misspelt key
    return value if isinstance(value, str) and not hidden else None


def _is_small(value: object) -> bool:
    """YAML's aliases can make a short file into a vast list."""
    left, budget = [value], 20 * MAX_KEYS
    while left and (budget := budget - 1):
        item = left.pop()
        left += item.values() if isinstance(item, dict) else item if isinstance(item, list) else ()
    return not left


class _Flattener:
    def __init__(self, findings: Findings) -> None:
        self.findings = findings
        self.values: dict[Key, Value] = {}
        self.budget = MAX_KEYS

    def refuse(self, key: Key, value: object, what: str, fix: str) -> None:
        self.findings.add(".".join(key), _shown(key, value), what, fix)

    def section(self, key: Key, kind: Any, content: Mapping[Any, Any]) -> None:
        for name, value in content.items():
            self.budget -= 1
            if self.budget < 0:
                self.findings.add(
                    "config", None, f"more than {MAX_KEYS} keys", "split it into several stacks."
                )
                return
            self.descend(key, kind, [part.strip() for part in str(name).split(".")], value)

    def descend(self, key: Key, kind: Any, parts: list[str], value: Any) -> None:
        for index, part in enumerate(parts):
            if get_origin(kind) is dict:
                kind = bare(get_args(kind)[1])
                if not _is_section(kind):
                    return self.leaf((*key, ".".join(parts[index:])), kind, value)
                key = (*key, part)
                continue
            name = next((name for name in fields_of(kind) if _plain(name) == _plain(part)), None)
            if name is None:
                return self.unknown(key, kind, parts[index:], value)
            key, kind = (*key, name), fields_of(kind)[name]
        if not _is_section(kind):
            return self.leaf(key, kind, value)
        content = decode(value) if isinstance(value, str) else value
        if isinstance(value, Secret):
            content = value.parts() or value
        if isinstance(content, dict):
            return self.section(key, kind, content)
        if content:
            example = next(known_keys(kind, key))
            self.refuse(
                key, value, "a group of keys, not a value", f"set a key inside it, such as {example}."
            )
        return None

    def unknown(self, key: Key, kind: Any, rest: list[str], value: Any) -> None:
        typed = (*key, *rest)
        remove = f"pulumi config rm {'.'.join(typed)}"
        sibling = nearest(rest[0], fields_of(kind))
        match = ".".join((*key, sibling, *rest[1:])) if sibling else nearest(".".join(typed), known_keys())
        fix = f"did you mean {match}? Remove this one ({remove})." if match else f"remove it ({remove})."
        return self.refuse(typed, value, "unknown key", fix)

    def leaf(self, key: Key, kind: Any, value: Any) -> None:
        name = ".".join(key)
        if isinstance(value, Retyped):
            if kind is str:
                self.findings.warn(
                    f"{name}: put {value.text} in quotes in the stack file. "
                    f"The next `pulumi config set` would rewrite it as {value.read_as}."
                )
            value = value.text
        if isinstance(value, bool):
            value = str(value).lower()
        if get_origin(kind) is tuple and key[0] == "sweep":
            value = json.dumps(value) if isinstance(value, list) and _is_small(value) else value
        elif get_origin(kind) is tuple and isinstance(value, str):
            value = decode(value)
        if isinstance(value, list) and get_origin(kind) is tuple and all(isinstance(v, str) for v in value):
            value = ",".join(value)
        if not isinstance(value, str | Secret | None):
            return self.refuse(key, None, "a list or mapping where text belongs", "put the value in quotes.")
        if value is None or (isinstance(value, str) and not value.strip()):
            if key[-2:-1] != ("env",):
                return None
            value = value or ""
        earlier = self.values.setdefault(key, value)
        if earlier != value:
            other = _shown(key, earlier)
            self.refuse(
                key,
                value,
                f"also set to {other!r}" if other is not None and "://" not in other else "set twice",
                f"keep one: `pulumi config rm {name}` removes the flat key, and with --path the nested one.",
            )
        return None


def flatten(settings: Mapping[str, Any], findings: Findings) -> dict[Key, Value]:
    flattener = _Flattener(findings)
    flattener.section((), StackConfig, settings)
    return flattener.values
