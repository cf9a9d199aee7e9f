"""The types of config and profile values. Each reads text and explains what it refuses."""

import json
import posixpath
import re
import shlex
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError

from .. import units
from ..errors import InvalidError, suggest
from ..runner.script import VARIABLES
from .sources import decode

MAX_TEXT = 32 << 10
MAX_LINE = 2048
MAX_ITEMS = 1000
NOT_UNICODE = "[\ud800-\udfff]"


def key(meaning: str, default: object = None, otherwise: str = "", **options: Any) -> Any:
    """A documented field. `otherwise` says in words what holds when it is not set."""
    return Field(default, description=meaning, json_schema_extra={"otherwise": otherwise}, **options)


def whole(least: int, most: int) -> BeforeValidator:
    return BeforeValidator(partial(units.whole, least=least, most=most))


def between(least: int, most: int, allowed: str) -> AfterValidator:
    def check(value: int) -> int:
        if not least <= value <= most:
            raise InvalidError("out of range", f"use {allowed}.")
        return value

    return AfterValidator(check)


def one_of(*choices: str) -> BeforeValidator:
    def choose(value: object) -> str:
        word = str(value).strip().lower()
        for choice in choices:
            if choice.lower() == word:
                return choice
        raise InvalidError("not a known value", suggest(word, choices))

    return BeforeValidator(choose)


def shaped(pattern: str, what: str, fix: str, tidy: Callable[[str], str] = str.strip) -> AfterValidator:
    def check(value: str) -> str:
        if len(_text(value)) > MAX_LINE:
            raise InvalidError(f"longer than {MAX_LINE:,} characters", "shorten it.")
        if not re.fullmatch(pattern, tidy(value)):
            raise InvalidError(f"not {what}", fix)
        return tidy(value)

    return AfterValidator(check)


def stored_size(text: str) -> int:
    """Bytes in a run's record, which is JSON: there a quote takes two, and a control character up to six."""
    return len(json.dumps(text, ensure_ascii=False).encode(errors="replace")) - 2


def _text(value: str) -> str:
    if "\0" in value:
        raise InvalidError("holds a NUL character", "remove it.")
    if re.search(NOT_UNICODE, value):
        raise InvalidError("not valid Unicode", "write it in UTF-8, without escapes like \\ud800.")
    if stored_size(value) > MAX_TEXT:
        raise InvalidError("longer than 32 KiB", "put it in a file in the repo.")
    return value


def _repo_path(value: str) -> str:
    path = posixpath.normpath(_text(value).strip())
    if path.startswith("/") or path.split("/")[0] in ("..", "."):
        raise InvalidError("not a path inside the repo", "give it from the repo's root, like src/train.py.")
    return path


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,252}", name):
        raise InvalidError("not a variable's name", "use letters, digits and _, and start with no digit.")
    if name == "TRAIN_CHECKPOINT_DIR":
        raise InvalidError(
            "trainstack sets it to the run's own folder, on storage that can rename files (/s3 cannot)",
            "remove it, and copy finished checkpoints elsewhere at the end of the script.",
        )
    if name in VARIABLES or name.startswith("TRAINSTACK_"):
        raise InvalidError("trainstack sets this variable", "remove it, or use another name.")
    if name == "NVIDIA_VISIBLE_DEVICES":
        raise InvalidError("it would expose other runs' GPUs", "remove it, and set run.gpus.")
    return name


def _items(value: object) -> tuple[str, ...]:
    items = value.split(",") if isinstance(value, str) else value
    if not isinstance(items, list | tuple) or not all(isinstance(item, str) for item in items):
        raise InvalidError("not a list of names", "separate the names with commas.")
    return tuple(dict.fromkeys(item.strip() for item in items if item.strip()))


def _names(value: object) -> tuple[str, ...]:
    if len(items := _items(value)) > MAX_ITEMS:
        raise InvalidError(f"more than {MAX_ITEMS:,} items", "list fewer.")
    return items


def _pairs(value: object, prefix: str = "") -> str:
    """An item of a list. A mapping, as in `sweep.exclude`, becomes KEY=VALUE words."""
    if isinstance(value, dict):
        return " ".join(_pairs(inner, f"{prefix}.{name}".lstrip(".")) for name, inner in value.items())
    if isinstance(value, list):
        raise InvalidError("a list inside a list", "give one value for each item.")
    text = str(value).lower() if isinstance(value, bool) else "" if value is None else str(value)
    return f"{prefix}={shlex.quote(text)}" if prefix else text


def _axis(value: Any) -> object:
    """Only plain text is split at commas, so that a list's items may hold them."""
    items = decode(value) if isinstance(value, str) else value
    return tuple(dict.fromkeys(map(_pairs, items))) if isinstance(items, list | tuple) else _items(value)


def lower(value: str) -> str:
    return value.strip().lower()


LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
DOMAIN = rf"{LABEL}(\.{LABEL})*"
NAME_FIX = "use lower-case letters, digits and dashes."
AS_LIST = BeforeValidator(_names)

Axis = Annotated[tuple[str, ...], BeforeValidator(_axis)]
Boolean = Annotated[bool, BeforeValidator(units.boolean)]
Seconds = Annotated[int, BeforeValidator(units.seconds)]
Mebibytes = Annotated[int, BeforeValidator(units.mebibytes)]
Cores = Annotated[float, BeforeValidator(units.cores)]
Dollars = Annotated[float, BeforeValidator(units.dollars)]
Text = Annotated[str, AfterValidator(_text)]
RepoPath = Annotated[str, AfterValidator(_repo_path)]
Variable = Annotated[str, AfterValidator(_variable)]
Line = Annotated[
    str, shaped(r"[^\x00-\x1f]+", "one line of text", "remove line breaks and control characters.")
]
Word = Annotated[
    str, shaped(r"[^\s\x00-\x1f-][^\s\x00-\x1f]*", "one word", "remove spaces and leading dashes.")
]
Lower = Annotated[str, shaped(r"\w[\w.-]*", "a name", "use letters, digits, dots and dashes.", lower)]
Image = Annotated[str, shaped(r"[\w/][\w./:@#+-]*", "an image", "write it like pytorch/pytorch:TAG.")]
Label = Annotated[str, shaped(LABEL, "a Kubernetes name", NAME_FIX, lower)]
ObjectName = Annotated[str, shaped(rf"(?!.{{254}}){DOMAIN}", "a Kubernetes name", NAME_FIX, lower)]


def explain(error: ValidationError) -> list[tuple[tuple[str, ...], InvalidError]]:
    """Each failure as the path of its key, and what is wrong there."""
    found = []
    for detail in error.errors():
        cause: Any = detail.get("ctx", {}).get("error")
        if not isinstance(cause, InvalidError):
            cause = InvalidError(detail["msg"].lower(), "see the reference for this key.")
        path = detail["loc"][:-1] if detail["loc"][-1:] == ("[key]",) else detail["loc"]
        found.append((tuple(part for part in path if isinstance(part, str)), cause))
    return found
