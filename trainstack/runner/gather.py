"""Reads many runs' metrics or last lines in one go.

It imports nothing of ours, because its source is also sent to where the run folders are.
"""

from __future__ import annotations

import json
import math
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

POINTS = 100  # kept of each curve, and up to twice as many
MOST_KEYS = 50
LONGEST_LINE = 1 << 20
STEPS = ("step", "global_step", "iteration", "epoch")


def _finite(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(text)
    return number


def _is_number(value: object) -> bool:
    return isinstance(value, (int, float)) and not isinstance(value, bool) and abs(value) < 1e300


def _storable(key: str) -> str:
    """Without halves of surrogate pairs, which JSON allows and UTF-8 does not."""
    return key.encode(errors="replace").decode()


def summarise(lines: Iterable[bytes]) -> dict[str, Any]:
    """Each number's last value and curve, and the numbers of the lines that were skipped."""
    decoder = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)
    curves: dict[str, list[list[float]]] = {}
    last: dict[str, list[float]] = {}
    counts: dict[str, tuple[int, int]] = {}  # values seen, and every how many one is kept
    skipped, count = [], 0
    for number, line in enumerate(lines, 1):
        try:
            row = decoder.decode(line.decode("utf-8-sig")) if line.strip() else {}
        except (ValueError, RecursionError):
            row = None
        if not isinstance(row, dict):
            skipped += [number] * (count < 5)
            count += 1
            continue
        step = next((row[key] for key in STEPS if _is_number(row.get(key))), number)
        for key in (key for key in row if _is_number(row[key]) and (key in last or len(last) < MOST_KEYS)):
            seen, stride = counts.get(key, (0, 1))
            last[key] = [step, row[key]]
            if seen % stride == 0:
                curves.setdefault(key, []).append(last[key])
            if len(curves[key]) > 2 * POINTS:
                curves[key], stride = curves[key][::2], stride * 2
            counts[key] = (seen + 1, stride)
    for key, curve in curves.items():
        curve += [last[key]] * (curve[-1] is not last[key])
    curves = {key: curve for key, curve in curves.items() if key not in STEPS and len(curve) > 1}
    return {
        "last": {_storable(key): point[1] for key, point in last.items()},
        "curves": {_storable(key): curve for key, curve in curves.items()},
        "skipped": count,
        "lines": skipped,
    }


def _lines(file: BinaryIO) -> Iterator[bytes]:
    """A line that is too long counts as one line, and is no JSON."""
    while line := file.readline(LONGEST_LINE + 1):
        rest = line
        while rest and not rest.endswith(b"\n"):
            rest = file.readline(LONGEST_LINE)
            line = b"too long" if rest else line
        yield line


def _metrics(folder: Path, curves: bool) -> dict[str, Any]:
    try:
        with (folder / "metrics.jsonl").open("rb") as file:
            found = summarise(_lines(file))
    except FileNotFoundError:
        found = summarise([])
    return found if curves else {**found, "curves": {}}


def _tail(folder: Path, lines: int) -> str:
    attempts = {path: path.stem.partition("attempt-")[2] for path in folder.glob("logs/node-0.attempt-*.log")}
    logs = sorted(
        (path for path in attempts if attempts[path].isdecimal()), key=lambda path: int(attempts[path])
    )
    if not (logs and lines):
        return ""
    with logs[-1].open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - max(1 << 16, 200 * lines)))
        return b"".join(file.readlines()[-lines:]).decode(errors="replace")


if __name__ == "__main__":  # RUNS_FOLDER metrics|curves|LINES, with the names on one line of input
    runs, what = Path(sys.argv[1]), sys.argv[2]
    for name in sys.stdin.readline().split():
        print(
            json.dumps(
                _tail(runs / name, int(what)) if what.isdigit() else _metrics(runs / name, what == "curves")
            )
        )
