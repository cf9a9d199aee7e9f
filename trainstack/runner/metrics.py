"""The latest values in a run's metrics file."""

from __future__ import annotations

import json
import math
import os
from pathlib import Path
from typing import Callable

from .files import Json

WINDOW = 1 << 16


def _finite(text: str) -> float | None:
    number = float(text)
    return number if math.isfinite(number) else None


def latest(path: Path, mask: Callable[[bytes], bytes] = bytes) -> Json:
    """Each key's last value in the file's last 64 KiB. Lines that are no JSON object are skipped."""
    try:
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - WINDOW))
            lines = mask(file.read(WINDOW)).splitlines()
    except OSError:
        return {}
    merged: Json = {}
    for line in lines:
        try:
            row = json.loads(line, parse_float=_finite, parse_constant=_finite)
        except (ValueError, RecursionError):
            continue
        if isinstance(row, dict):
            merged.update(row)
    return merged
