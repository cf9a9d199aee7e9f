"""Sums up all of a run's metrics for a report: each number's last value, its extremes and its curve."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import groupby
from operator import itemgetter
from typing import Any

from ..files import Json, encodable
from . import MOST_NAMES, STEPS, chunks, messages, rows

POINTS = 100  # kept of each curve, and up to twice as many
FEWEST_ROWS = 8  # that are quicker to add by column than one by one


def _step(row: Json, number: int) -> float:
    """A row's x on a curve: its first counter, or else its number."""
    step: float = next(iter(rows.position(row).values()), number)
    return step


class _Series:
    __slots__ = ("attempt", "highest", "last", "lowest", "newest", "points", "seen", "stride")

    def __init__(self, attempt: int) -> None:
        self.attempt = attempt
        self.last: Any = None
        self.newest: list[float] = []  # the last point that is finite
        self.lowest, self.highest = float("inf"), float("-inf")
        self.points: list[list[float]] = []
        self.seen, self.stride = 0, 1  # every how many values one is kept

    def add(self, attempt: int, step: float, value: float) -> None:
        """The steps that a later attempt does again replace the earlier ones."""
        if attempt != self.attempt:
            self.attempt, self.points = attempt, [point for point in self.points if point[0] < step]
            self.seen, self.stride = 0, self.stride if self.points else 1
        self.last, self.newest = value, [step, value]
        if value < self.lowest:
            self.lowest = value
        if value > self.highest:
            self.highest = value
        if self.seen % self.stride == 0:
            self.points.append(self.newest)
            if len(self.points) > 2 * POINTS:
                self.points, self.stride = self.points[::2], self.stride * 2
        self.seen += 1

    def extend(self, column: chunks.Column, step_at: Callable[[int], float]) -> None:
        """Add finite values of the same attempt. Only the last and those that the curve keeps need `add`."""
        self.lowest = min(self.lowest, min(column.values))
        self.highest = max(self.highest, max(column.values))
        start, end = self.seen, self.seen + len(column.values)
        while self.seen < end:
            until_next_kept = -self.seen % self.stride
            self.seen = min(self.seen + until_next_kept, end - 1)
            at = self.seen - start
            self.add(self.attempt, step_at(column.indexes[at]), column.values[at])

    def curve(self) -> list[list[float]]:
        return (
            self.points if not self.points or self.points[-1] is self.newest else [*self.points, self.newest]
        )


class _Stream:
    def __init__(self) -> None:
        self.series: dict[str, _Series] = {}
        self.count = 0
        self.too_many = False

    def add(self, attempt: int, row: Json) -> None:
        self.count += 1
        row = rows.flat(row)
        step = _step(row, self.count)
        for name, value in row.items():
            finite = rows.is_number(value)
            if not (finite or rows.is_not_finite(value)):
                continue
            if name not in self.series:
                if len(self.series) >= MOST_NAMES:
                    self.too_many = True
                    continue
                self.series[name] = _Series(attempt)
            if finite:
                self.series[name].add(attempt, step, value)
            else:
                self.series[name].last = value

    def extend(self, attempt: int, chunk: list[Json]) -> None:
        """Add many rows, with the same result as adding each."""
        if len(chunk) < FEWEST_ROWS or not self._add_by_column(attempt, chunk):
            for row in chunk:
                self.add(attempt, row)

    def _add_by_column(self, attempt: int, chunk: list[Json]) -> bool:
        """False, with nothing added, if the rows make no table, or begin a series or its next attempt."""
        columns = chunks.columns(chunks.Column(range(len(chunk)), chunk))
        if columns is None:
            return False
        updates = []
        for name, column in columns.items():
            last = column.last()
            if last is None:
                continue
            series, numbers = self.series.get(name), column.numbers()
            if series is None or (numbers.values and series.attempt != attempt):
                return False
            updates.append((series, numbers, last))
        for series, numbers, last in updates:
            if numbers.values:
                series.extend(numbers, lambda index: _step(chunk[index], self.count + index + 1))
            series.last = last
        self.count += len(chunk)
        return True


def all_rows(own: Iterable[bytes], collected: Iterable[bytes] = ()) -> list[Json]:
    """Every row, flattened, source by source. A name that an earlier source has is left out of later ones."""
    streams: dict[tuple[int, int], list[Json]] = {
        (0, 0): list(map(rows.flat, filter(None, map(rows.parse, own))))
    }
    for key, _, values in filter(None, map(rows.parse_collected, collected)):
        streams.setdefault(key, []).append(values)
    found: list[Json] = []
    for key in sorted(streams):
        taken = {name for row in found for name in row}.difference(STEPS)
        for row in streams[key]:
            kept = {name: value for name, value in row.items() if name not in taken}
            if len(kept) == len(row) or kept.keys() - set(STEPS):
                found.append(kept)
    return found


def summarise(own: Iterable[bytes], collected: Iterable[bytes] = ()) -> Json:
    """`own` are the lines of the script's metrics file, and `collected` those of the nodes' collectors."""
    streams = {(0, 0): _Stream()}
    skipped: list[int] = []
    for lines in chunks.split(own):
        parsed = chunks.parse(lines)
        if None in parsed and len(skipped) <= messages.MOST_LINES:
            skipped += [number for number, row in enumerate(parsed, streams[0, 0].count + 1) if row is None]
        streams[0, 0].extend(0, [row or {} for row in parsed])
    for lines in chunks.split(collected):
        by_stream = sorted(chunks.parse_collected(lines), key=itemgetter(0))
        for (key, attempt), group in groupby(by_stream, itemgetter(0, 1)):
            streams.setdefault(key, _Stream()).extend(attempt, [row for _, _, row in group])
    series: dict[str, _Series] = {}
    for key in sorted(streams):
        for name, one in streams[key].series.items():
            series.setdefault(encodable(name), one)
    curves = {name: one.curve() for name, one in series.items() if name not in STEPS}
    return {
        "last": {name: one.last for name, one in series.items() if rows.is_number(one.last)},
        "min": {name: one.lowest for name, one in series.items() if one.newest},
        "max": {name: one.highest for name, one in series.items() if one.newest},
        "curves": {name: curve for name, curve in curves.items() if len(curve) > 1},
        "points": {name: curve for name, curve in curves.items() if len(curve) == 1},
        "diverged": rows.diverged({name: one.last for name, one in series.items()}),
        "skipped": skipped[: messages.MOST_LINES + 1],
        "too_many": any(stream.too_many for stream in streams.values()),
    }
