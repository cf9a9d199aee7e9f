"""What an update has to do for a sweep, and what the targets' sweepers share."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from ..model.spec import RunSpec, Status
from ..model.stored import Stored

AT_ONCE = 8
TURN = {"submitted": True, "cause": "turn", "reason": "waiting for its turn in the sweep"}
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
