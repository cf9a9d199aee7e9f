"""Makes the JSON Schemas and the reference tables from the models."""

import re
from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from .keys import PLACEHOLDERS, bare, fields_of, is_document
from .models import RunConfig, StackConfig

Schema = dict[str, Any]
DRAFT = "http://json-schema.org/draft-07/schema#"
SECRET = {
    "type": "object",
    "required": ["secure"],
    "additionalProperties": False,
    "properties": {"secure": {}},
}


def _members(model: type[BaseModel]) -> Iterator[tuple[str, Any, FieldInfo]]:
    for name, field in model.model_fields.items():
        yield field.alias or name, bare(field.annotation), field


def _any_case(word: str) -> str:
    return "".join(f"[{one.lower()}{one.upper()}]" if one.isalpha() else re.escape(one) for one in word)


def schema_of(kind: Any, top: bool = True) -> Schema:
    """Values are as loose here as YAML and `pulumi config set` leave them. A preview checks the rest."""
    if kind is RunConfig and not top:
        return {"$ref": "#/definitions/run"}
    if fields_of(kind):
        properties = {
            name: schema_of(inner, False) | _described(field) for name, inner, field in _members(kind)
        }
        return {"type": ["object", "null"], "properties": properties, "additionalProperties": False}
    if get_origin(kind) is dict:
        return {"type": ["object", "null"], "additionalProperties": schema_of(bare(get_args(kind)[1]), False)}
    if is_document(kind):
        return {"type": ["object", "array", "string", "null"]}
    if get_origin(kind) is tuple:
        item = schema_of(bare(get_args(kind)[0]))
        return {"type": ["array", "string", "number", "null"], "items": {"anyOf": [item, {"type": "object"}]}}
    if get_origin(kind) is Literal:
        pattern = "^(" + "|".join(map(_any_case, get_args(kind))) + ")$"
        return {"anyOf": [{"enum": list(get_args(kind))}, {"type": "string", "pattern": pattern}]}
    return {"$ref": "#/definitions/value"}


def _described(field: FieldInfo) -> Schema:
    return {"description": field.description} if field.description else {}


def document(title: str, schema: Schema, **definitions: Schema) -> Schema:
    value = {"anyOf": [{"type": ["string", "number", "boolean", "null"]}, SECRET]}
    return {"$schema": DRAFT, "title": title, **schema, "definitions": {"value": value, **definitions}}


def walk(kind: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any, FieldInfo]]:
    """Every key and group of keys, with a placeholder where users choose the name."""
    for name, inner, field in _members(kind):
        key = (*path, name)
        yield key, inner, field
        if get_origin(inner) is dict:
            key, inner = (*key, PLACEHOLDERS.get(name, "<key>")), bare(get_args(inner)[1])
            yield key, inner, field
        if fields_of(inner):
            yield from walk(inner, key)


def stack_schema() -> Schema:
    """Any key may be flat, as `trainstack:run.repo`, or nested from any point on."""
    named: Schema = {}
    patterned: Schema = {"^(?!trainstack:)[^:]+:": {}}
    for key, kind, field in walk(StackConfig):
        schema = schema_of(kind, top=False) | _described(field)
        if any(part.startswith("<") for part in key):
            dotted = ("<label>", "<annotation>")
            parts = (".+" if part in dotted else "[^.]+" if part.startswith("<") else part for part in key)
            patterned[r"^(trainstack:)?" + r"\.".join(parts) + "$"] = schema
        else:
            named["trainstack:" + ".".join(key)] = schema
            reference = {"$ref": "#/properties/config/properties/trainstack:" + ".".join(key)}
            patterned["^" + r"\.".join(key) + "$"] = reference
    config = {"properties": named, "patternProperties": patterned, "additionalProperties": False}
    return document(
        "A trainstack stack", {"type": "object", "properties": {"config": config}}, run=schema_of(RunConfig)
    )


def _default(field: FieldInfo) -> str:
    extra = field.json_schema_extra
    if isinstance(extra, dict) and extra.get("otherwise"):
        return str(extra["otherwise"])
    value = ",".join(field.default) if isinstance(field.default, tuple) else field.default
    if value is None or value in ("", {}, []):
        return ""
    return f"`{str(value).lower() if isinstance(value, bool) else value}`"


def table(model: type[BaseModel], groups: tuple[str, ...] = ()) -> str:
    """A Markdown table of the keys under these groups, or of those at the top."""
    rows = ["| Key | Meaning | Default |", "|---|---|---|"]
    for key, kind, field in walk(model):
        at_top = len(key) == 1 or key[1].startswith("<")
        wanted = key[0] in groups if groups else at_top and key[0] not in ("runs", "sweep")
        # The axes, and the keys by profile, are a run's keys over again.
        wanted = wanted and not (field.description or "").startswith("values of") and "byProfile" not in key
        if wanted and not fields_of(kind) and get_origin(kind) is not dict:
            rows.append(f"| `{'.'.join(key)}` | {field.description} | {_default(field)} |")
    return "\n".join(rows)
