"""Carries a script's output to its log, with secrets blanked out."""

from __future__ import annotations

import base64
import json
import os
import re
from collections.abc import Iterable
from typing import BinaryIO

from . import space

MASK = b"[secret]"
SHORTEST_MASKED = 4  # masking "1" or "on" would only garble the log


class Redactor:
    """Masks secrets in a stream, also where one straddles two chunks."""

    def __init__(self, secrets: Iterable[str]) -> None:
        forms = set()
        for secret in secrets:
            raw = os.fsencode(secret.strip())
            if len(raw) >= SHORTEST_MASKED:
                forms |= {raw, base64.b64encode(raw), json.dumps(secret.strip())[1:-1].encode()}
        self._forms = sorted(forms, key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, self._forms)))
        self._held = b""

    def mask(self, data: bytes) -> bytes:
        present = any(form in data for form in self._forms)  # far quicker than the pattern
        return self._pattern.sub(MASK, data) if present else data

    def feed(self, chunk: bytes) -> bytes:
        """Return what is safe to write. An empty chunk ends the stream."""
        data = self._held + chunk
        cut = self._safe_length(data) if chunk else len(data)
        self._held = data[cut:]
        return self.mask(data[:cut])

    def _safe_length(self, data: bytes) -> int:
        """Hold back an ending that could be the start of a secret, but do not cut through a whole one."""
        cut = len(data)
        for form in self._forms:
            start = data.find(form[:1], max(0, len(data) - len(form) + 1))
            while start != -1 and not form.startswith(data[start:]):
                start = data.find(form[:1], start + 1)
            if start != -1:
                cut = min(cut, start)
        for match in self._pattern.finditer(data) if cut < len(data) else ():
            if match.start() < cut < match.end():
                return match.end()
        return cut


class Log:
    def __init__(self, sinks: list[BinaryIO], redactor: Redactor) -> None:
        self._sinks = sinks
        self._redactor = redactor
        self.lost = False  # some output did not fit on the disk
        self.full = False  # nor did the latest

    def _write(self, data: bytes) -> None:
        full = False
        for sink in self._sinks:
            try:
                rest = data
                while rest:
                    rest = rest[sink.write(rest) :]
                sink.flush()
            except OSError as error:  # which must not stop the training
                full = full or error.errno in space.FULL
        if data:
            self.lost, self.full = self.lost or full, full

    def say(self, message: str) -> None:
        self._write(self._redactor.mask(os.fsencode(f"trainstack: {message}\n")))

    def copy(self, source: int) -> None:
        """Copy from a file descriptor until it ends."""
        while True:
            chunk = os.read(source, 1 << 16)
            self._write(self._redactor.feed(chunk))
            if not chunk:
                return
