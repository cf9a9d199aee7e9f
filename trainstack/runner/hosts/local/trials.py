"""A sweep's trials on this machine, as its feeder starts them."""

from __future__ import annotations

from pathlib import Path

from ... import files
from ...folder import RunFolder
from .python import OwnPython
from .start import is_locked, start


class Trials:
    poll = 0.2

    def __init__(self, folder: str, _lock: str) -> None:
        sweep = Path(folder)
        self._python = OwnPython()
        self._runs = sweep.parent.parent / "runs"
        self._names: list[str] = (files.read(sweep / "trials.json") or {})["names"]

    def load(self) -> tuple[list[str], list[str]]:
        live = self.under_way(self._names)
        return [name for name in self._names if name not in live], live

    def under_way(self, names: list[str]) -> list[str]:
        return [name for name in names if is_locked(RunFolder(self._runs / name).lock)]

    def start(self, name: str) -> bool:
        folder = RunFolder(self._runs / name)
        python, env = self._python.now()
        return folder.record.exists() and start(folder, env, python)
