"""Keeps a run's record up to date: in its folder, and wherever else the host keeps it."""

from __future__ import annotations

import contextlib
import threading
import time

from . import metrics
from .files import Json
from .host import Host
from .output import Redactor

COPY_EVERY = 60.0


class Reporter:
    def __init__(self, host: Host, redactor: Redactor) -> None:
        self._host = host
        self._mask = redactor.mask
        self._lock = threading.Lock()
        self._published: Json = {}
        self._next_copy = 0.0

    def save(self) -> None:
        folder = self._host.folder
        with self._lock:
            latest = metrics.latest(folder.metrics, self._mask)
            progress = {**folder.progress(), "metrics": latest}
            with contextlib.suppress(OSError):  # the record only sums up the attempts, which readers check
                folder.save(progress)
            if self._host.copies and ("ended" in progress or time.monotonic() > self._next_copy):
                self._next_copy = time.monotonic() + COPY_EVERY
                for path in (folder.metrics, folder.record):
                    with contextlib.suppress(OSError):
                        content = path.read_bytes()
                        self._host.keep_copy(
                            path.name, self._mask(content) if path == folder.metrics else content
                        )
            if progress != self._published and self._host.publish(progress):
                self._published = progress
