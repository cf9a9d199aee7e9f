"""The latest values in a run's metrics file."""

from __future__ import annotations

import json
import math
import os
from pathlib import Path
from typing import Any, Callable

from .files import Json

WINDOW = 1 << 16
MAX_DEPTH = 20


def _finite(text: str) -> float | None:
    number = float(text)
    return number if math.isfinite(number) else None


def _whole(text: str) -> float | None:
    """Readers of the record hold whole numbers in 64 bits."""
    return int(text) if len(text) < 19 else _finite(text)


def _storable(value: Any, depth: int = MAX_DEPTH) -> Any:
    """Without halves of surrogate pairs, which JSON allows and UTF-8 does not."""
    if not depth:
        raise ValueError("nested too deeply")
    if isinstance(value, dict):
        return {_storable(key): _storable(inner, depth - 1) for key, inner in value.items()}
    if isinstance(value, list):
        return [_storable(inner, depth - 1) for inner in value]
    return value.encode(errors="replace").decode() if isinstance(value, str) else value


def _fitting(merged: Json) -> Json:
    """Less the bulkiest values, should their escapes outgrow the room in a run's record."""
    sizes = {key: len(json.dumps({key: value})) for key, value in merged.items()}
    total = sum(sizes.values())
    for key in sorted(sizes, key=sizes.__getitem__, reverse=True):
        if total > WINDOW:
            total -= sizes[key]
            del merged[key]
    return merged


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
            row = _storable(json.loads(line, parse_int=_whole, parse_float=_finite, parse_constant=_finite))
        except (ValueError, RecursionError):
            continue
        if isinstance(row, dict):
            merged.update(row)
    return _fitting(merged)
