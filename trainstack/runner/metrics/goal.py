"""`sweep.goal`: a trial's result, and the values that lead up to it."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from .. import files
from ..files import Json
from ..folder import RunFolder
from . import STEPS, bookmark, rows

MOST_NAMED = 20


class Goal(NamedTuple):
    metric: str
    direction: str  # "min" or "max"

    @classmethod
    def parse(cls, text: str) -> Goal:
        metric, _, direction = text.rpartition(":")
        return cls(metric, direction)

    def cost(self, value: float) -> float:
        """Lower is better."""
        return value if self.direction == "min" else -value


def summary_of(folder: RunFolder) -> Json:
    from ..gather import metrics

    files.refresh(folder.metrics)
    return metrics(folder, curves=False)


def has_diverged(summary: Json, goal: Goal) -> bool:
    """Whether a loss, or the goal, was last not finite."""
    return bool(summary["diverged"]) or (goal.metric in summary["min"] and goal.metric not in summary["last"])


def result_in(summary: Json, goal: Goal) -> float | None:
    """The best finite value of the goal, unless the trial has diverged. `summary` is from runner.gather."""
    found: float | None = summary[goal.direction].get(goal.metric)
    return None if has_diverged(summary, goal) else found


def unreported(summaries: Sequence[Json], goal: Goal) -> str:
    """What to say if none of these trials has reported the goal, or else nothing."""
    names = sorted({name for one in summaries for name in (*one["min"], *one["diverged"])})
    if goal.metric in names:
        return ""
    seen = ", ".join(name[:60] for name in [one for one in names if one not in STEPS][:MOST_NAMED])
    return f"no trial has reported {goal.metric}; " + (
        f"they reported {seen}" if seen else "none had any metric"
    )


class Values:
    """Follows the goal in a live trial's metrics. Steps that a later attempt does again count once."""

    def __init__(self, folder: RunFolder, goal: Goal) -> None:
        self._folder = folder
        self._metric = goal.metric
        self._marks: dict[Path, Json] = {}
        self._streams: dict[tuple[int, int], list[float]] = {}
        self._positions: dict[tuple[int, int], tuple[float, ...]] = {}

    def _new_lines(self, path: Path) -> Iterator[bytes]:
        mark = self._marks.setdefault(path, {})
        with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
            bookmark.go_to(file, mark)
            offset = file.tell()
            for line in rows.lines(file):
                if line.endswith(b"\n"):
                    offset = file.tell()
                    yield line
            bookmark.move(file, mark, offset)

    def _take(self, stream: tuple[int, int], row: Json) -> None:
        row = rows.flat(row)
        value, position = row.get(self._metric), tuple(rows.position(row).values())
        if not (rows.is_number(value) or rows.is_not_finite(value)):
            return
        if position and stream in self._positions and position <= self._positions[stream]:
            return
        self._positions[stream] = position
        self._streams.setdefault(stream, []).append(row[self._metric] if rows.is_number(value) else math.nan)

    def read(self) -> list[float]:
        """All so far, from the source that `report` would take."""
        for line in self._new_lines(self._folder.readable_metrics()):
            self._take((0, 0), rows.parse(line) or {})
        for path in self._folder.collected_rows():
            for stream, _, row in filter(None, map(rows.parse_collected, self._new_lines(path))):
                self._take(stream, row)
        return self._streams[min(self._streams)] if self._streams else []
