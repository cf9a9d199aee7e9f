"""Sweeps on Slurm: the trials that ask for the same resources are one job array."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from ...runner.files import Json
from ...spec import SlurmSpec, Status
from ..sweeper import Sweeper, SweepWork
from .sbatch import ALWAYS

if TYPE_CHECKING:
    from .target import SlurmTarget


def endings(runs: Iterable[Status]) -> Json:
    """What the login node needs to know to stop these runs."""
    listed = list(runs)
    ended = {run.name: (run.state, run.reason) for run in listed if not run.live}
    return {"endings": ended, "grace": max((run.spec.grace for run in listed), default=0)}


class SlurmSweeper(Sweeper["SlurmTarget"]):
    target: "SlurmTarget"

    def create(self, work: SweepWork, secrets: Mapping[str, str]) -> None:
        if work.new:
            self.target.create(work.new, work.archives, secrets)

    def start(self, work: SweepWork, live: Sequence[Status], secrets: Mapping[str, str]) -> None:
        alike: dict[SlurmSpec, list[str]] = {}
        for spec in self.target.prepared([run.spec for run in live if not run.submitted]):
            if spec.slurm:
                alike.setdefault(spec.slurm, []).append(spec.name)
        groups = [
            {"names": alike[one], "options": [*ALWAYS, *one.options], "python": one.python} for one in alike
        ]
        under_way = [run.name for run in live if run.submitted]
        self.target.ask(
            "submit_arrays", sweep=work.sweep, groups=groups, under_way=under_way, parallel=work.parallel
        )

    def stop(self, trials: Sequence[Status], reason: str, release: bool) -> None:
        self.target.ask(
            "cancel", names=[run.name for run in trials], **endings(trials), reason=reason, release=release
        )
