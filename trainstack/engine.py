"""Flags that `pulumi` does not pass on to a program, read from its process's command line."""

import contextlib
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import psutil

Command = tuple[list[str], Path]
DESTROY = ("destroy", "down", "dn")


def _find(processes: Iterable[psutil.Process], flag: str = "") -> Command | None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            words = process.cmdline()
            if words and Path(words[0]).name == "pulumi" and any(word.startswith(flag) for word in words):
                return words, Path(process.cwd())
    return None


@cache
def _parent() -> Command | None:
    return _find(psutil.Process().parents())


def _child() -> Command | None:
    """An inline program of the Automation API is the parent of its engine."""
    return None if _parent() else _find(psutil.Process().children(), "--client")


def _command() -> Command:
    return _parent() or _child() or ([], Path.cwd())


def work_folder() -> Path:
    """Where the project's files are looked for."""
    return child[1] if (child := _child()) else Path.cwd()


def flag_values(flag: str) -> list[str]:
    words = _command()[0]
    spaced = [words[index + 1] for index, word in enumerate(words[:-1]) if word == flag]
    return spaced + [word.removeprefix(f"{flag}=") for word in words if word.startswith(f"{flag}=")]


def is_partial() -> bool:
    """Whether the command is about only some of the stack's resources."""
    return any(re.fullmatch(r"(-t|--target|--exclude)(=.*)?", word) for word in _command()[0])


def destroys_all() -> bool:
    verbs = (word for word in _command()[0][1:] if word in (*DESTROY, "up", "update", "refresh", "watch"))
    return next(verbs, None) in DESTROY and not is_partial()


def config_file() -> Path | None:
    return next((_command()[1] / path for path in flag_values("--config-file")), None)


def selects(flag: str, urns: Iterable[str]) -> bool:
    """Whether a flag names one of these URNs. As in Pulumi, * stops at a colon and ** does not."""
    patterns = [
        re.escape(value).replace(r"\*\*", ".*").replace(r"\*", "[^:]*") for value in flag_values(flag)
    ]
    return any(re.fullmatch(pattern, urn) for urn in urns for pattern in patterns)
