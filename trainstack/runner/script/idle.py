"""Tells how long a `trainstack shell` box has gone without typing, output or computing."""

from __future__ import annotations

import contextlib
import os
import time
from pathlib import Path
from typing import Callable

from .. import files

SAMPLE_EVERY = 2.0
BUSY = 0.02  # of one core


def note_visit(visits: Path) -> None:
    """Leave a mark of this session. A link to its terminal carries the time of its last use."""
    visits.mkdir(parents=True, exist_ok=True)
    (visits / "latest").touch()
    if os.isatty(0):
        files.scratch_name(visits / "terminal").symlink_to(os.ttyname(0))


class Idleness:
    def __init__(self, visits: Path, is_ours: Callable[[Path], bool]) -> None:
        self._visits = visits
        self._is_ours = is_ours
        self._sampled = self._active = time.time()
        self._ticks: dict[str, int] = {}

    def _cpu_seconds(self) -> float:
        """Since the last call. A process's figure includes the children that it has waited for."""
        ticks = {}
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError, ValueError):
                if int(process.name) != os.getpid() and self._is_ours(process):
                    fields = (process / "stat").read_bytes().rpartition(b")")[2].split()
                    ticks[process.name] = sum(map(int, fields[11:15]))
        used = sum(max(0, ticks[pid] - self._ticks.get(pid, 0)) for pid in ticks)
        self._ticks = ticks
        return used / os.sysconf("SC_CLK_TCK")

    def seconds(self) -> float:
        now = time.time()
        if now - self._sampled >= SAMPLE_EVERY:
            if self._cpu_seconds() > BUSY * (now - self._sampled):
                self._active = now
            self._sampled = now
            for name in files.names(self._visits):
                try:
                    seen = (self._visits / name).stat()
                    self._active = max(self._active, seen.st_atime, seen.st_mtime)
                except FileNotFoundError:  # the terminal has closed, and its number may be given out again
                    (self._visits / name).unlink()
        return self._sampled - self._active
