"""Flags that `pulumi` does not pass on to a program, read from its process's command line."""

import contextlib
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import psutil


@cache
def _command() -> tuple[list[str], Path]:
    for process in psutil.Process().parents():
        with contextlib.suppress(psutil.Error):
            words = process.cmdline()
            if words and Path(words[0]).name == "pulumi":
                return words, Path(process.cwd())
    return [], Path.cwd()


def flag_values(flag: str) -> list[str]:
    words = _command()[0]
    spaced = [words[index + 1] for index, word in enumerate(words[:-1]) if word == flag]
    return spaced + [word.removeprefix(f"{flag}=") for word in words if word.startswith(f"{flag}=")]


def config_file() -> Path | None:
    return next((_command()[1] / path for path in flag_values("--config-file")), None)


def selects(flag: str, urns: Iterable[str]) -> bool:
    """Whether a flag names one of these URNs. As in Pulumi, * stops at a colon and ** does not."""
    patterns = [
        re.escape(value).replace(r"\*\*", ".*").replace(r"\*", "[^:]*") for value in flag_values(flag)
    ]
    return any(re.fullmatch(pattern, urn) for urn in urns for pattern in patterns)
