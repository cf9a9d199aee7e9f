"""Starts a sweep's trials as others end, where the target has no array that would.

A feeder keeps nothing of its own, so another can take over at any time. Each update starts a new one.
"""

from __future__ import annotations

import time
from collections import deque
from typing import Protocol

from .hosts.base import complain

LONGEST_PAUSE = 60.0


class Trials(Protocol):
    poll: float

    def load(self) -> tuple[list[str], list[str]]:
        """The names of the trials that wait, in order, and those under way."""

    def under_way(self, names: list[str]) -> list[str]: ...

    def start(self, name: str) -> bool:
        """Start a trial. False if it has been cancelled meanwhile."""


def feed(trials: Trials, parallel: int) -> int:
    names, live = trials.load()
    waiting, pause = deque(names), trials.poll
    while waiting:
        try:
            live = trials.under_way(live)
            while waiting and len(live) < parallel:
                waiting.rotate(-1)  # so that one which cannot start holds up no other
                live += [waiting[-1]] * trials.start(waiting[-1])
                waiting.pop()
            pause = trials.poll
        except OSError as error:
            complain(f"cannot start a trial: {error}")
            pause = min(LONGEST_PAUSE, pause * 2)
        time.sleep(pause if waiting else 0)
    return 0
