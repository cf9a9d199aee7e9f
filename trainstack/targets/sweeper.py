"""How a target launches and stops a sweep's trials, which are ordinary runs, many at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Generic, TypeVar

from ..spec import RunSpec, Status
from ..stored import Stored

if TYPE_CHECKING:
    from .base import Target

AT_ONCE = 8
TURN = {"submitted": True, "cause": "turn", "reason": "waiting for its turn in the sweep"}
Own = TypeVar("Own", bound="Target")
Item = TypeVar("Item")


class SweepWork(Stored, frozen=True):
    sweep: str
    scope: str
    new: tuple[RunSpec, ...]
    archive_paths: tuple[str, ...]
    drop: tuple[str, ...]
    parallel: int | None

    @property
    def archives(self) -> list[Path]:
        return list(map(Path, self.archive_paths))


def for_each(items: Iterable[Item], act: Callable[[Item], object]) -> None:
    with ThreadPoolExecutor(AT_ONCE) as pool:
        list(pool.map(act, items))


def feeder_name(sweep: str) -> str:
    return f"{sweep}-feeder"


def is_waiting(run: Status) -> bool:
    """No job has been made for it, or Slurm's has not started."""
    return run.live and (not run.submitted or run.cause == "turn")


class Sweeper(ABC, Generic[Own]):
    def __init__(self, target: Own) -> None:
        self.target = target

    @abstractmethod
    def create(self, work: SweepWork, secrets: Mapping[str, str]) -> None:
        """Give each new trial its record. One that has a record keeps it."""

    @abstractmethod
    def start(self, work: SweepWork, live: Sequence[Status], secrets: Mapping[str, str]) -> None:
        """See that those of the live trials which wait get their turn, with no client attached."""

    @abstractmethod
    def stop(self, trials: Sequence[Status], reason: str, release: bool) -> None:
        """As the target's `cancel`, or `release`, for each."""

    def is_fed(self, sweep: str) -> bool:
        """Whether a feeder is starting its trials."""
        return False

    def stop_feeder(self, sweep: str) -> None:
        pass

    def clear(self, sweep: str) -> None:
        """Remove what the trials shared."""

    def with_turns(self, runs: list[Status]) -> list[Status]:
        """A trial with no job is queued if it has a feeder. If not, the next `up` has work to do."""
        is_fed = cache(self.is_fed)
        return [
            run.replace(**TURN)
            if run.spec.trial and not run.submitted and is_fed(run.spec.trial.sweep)
            else run
            for run in runs
        ]

    def _held(self, sweep: str, scope: str) -> list[Status]:
        return [run for run in self.target.runs(scope) if run.spec.sweep == sweep and not run.released]

    def apply(self, work: SweepWork, secrets: Mapping[str, str]) -> None:
        self.stop_feeder(work.sweep)
        if unwanted := set(work.drop):
            dropped = [run for run in self._held(work.sweep, work.scope) if run.name in unwanted]
            self.stop(dropped, "its sweep dropped it", release=True)
        self.create(work, secrets)
        self.start(work, [run for run in self._held(work.sweep, work.scope) if run.live], secrets)

    def release(self, sweep: str, scope: str, reason: str) -> None:
        self.stop_feeder(sweep)
        self.stop(self._held(sweep, scope), reason, release=True)
        self.clear(sweep)
