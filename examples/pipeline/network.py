"""A network of one hidden layer that tells two classes of points apart. It needs no package."""

from __future__ import annotations

import math
import random

Points = list[tuple[float, float, int]]
Units = list[list[float]]  # each has its weights for x and y, its bias, and its weight in the output


def new_units(width: int, scale: float, chance: random.Random) -> Units:
    return [[*(chance.gauss(0, scale) for _ in range(3)), 0.0] for _ in range(width)]


def _forward(units: Units, x: float, y: float) -> tuple[list[float], float]:
    hidden = [math.tanh(a * x + b * y + c) for a, b, c, _ in units]
    logit = sum(unit[3] * value for unit, value in zip(units, hidden, strict=True))
    return hidden, (1 + math.tanh(logit / 2)) / 2


def train_epoch(units: Units, points: Points, rate: float) -> None:
    for x, y, label in points:
        hidden, guess = _forward(units, x, y)
        step = rate * (guess - label)
        for unit, value in zip(units, hidden, strict=True):
            inner = step * unit[3] * (1 - value * value)
            unit[:] = unit[0] - inner * x, unit[1] - inner * y, unit[2] - inner, unit[3] - step * value


def score(units: Units, points: Points) -> tuple[float, float]:
    """The mean loss, and the share that it gets right."""
    sure = [abs(1 - label - _forward(units, x, y)[1]) for x, y, label in points]
    return -sum(math.log(one + 1e-9) for one in sure) / len(sure), sum(one > 0.5 for one in sure) / len(sure)
