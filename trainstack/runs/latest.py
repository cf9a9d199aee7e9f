"""Remembers each stack's last direct launch, outside the project, so that commands can default to it."""

import contextlib
import time
from pathlib import Path

from ..model.identity import digest
from ..project import home
from ..runner import files
from .stack_file import StackFile


def _path(stack: StackFile | None) -> Path:
    return home() / "latest" / f"{digest(stack and (str(stack.project.root), stack.stack), length=16)}.json"


def remember(stack: StackFile | None, name: str) -> None:
    with contextlib.suppress(OSError):  # the run is launched, and its name has been given
        _path(stack).parent.mkdir(parents=True, exist_ok=True)
        files.write(_path(stack), {"name": name, "time": time.time()}, flush=False)


def recall(stack: StackFile | None) -> tuple[str | None, float]:
    with contextlib.suppress(OSError, ValueError):
        if found := files.read(_path(stack)):
            return found["name"], found["time"]
    return None, 0
