"""Sweeps on Slurm: the trials that ask for the same resources are one job array."""

from collections.abc import Mapping, Sequence

from ...model.spec import SlurmSpec, Status
from ..base import Sweeper
from ..sweeper import SweepWork
from . import sbatch
from .target import SlurmTarget, endings


class SlurmSweeper(Sweeper[SlurmTarget]):
    def create(self, work: SweepWork, secrets: Mapping[str, str]) -> None:
        if work.new:
            self.target.create(work.new, work.archives, secrets)

    def start(self, work: SweepWork, live: Sequence[Status], secrets: Mapping[str, str]) -> None:
        alike: dict[SlurmSpec, list[str]] = {}
        for spec in self.target.prepared([run.spec for run in live if not run.submitted]):
            if spec.slurm:
                alike.setdefault(spec.slurm, []).append(spec.name)
        groups = [
            {"names": alike[one], "options": sbatch.arguments(one), "python": one.python} for one in alike
        ]
        under_way = [run.name for run in live if run.submitted]
        self.target.ask(
            "submit_arrays", sweep=work.sweep, groups=groups, under_way=under_way, parallel=work.parallel
        )

    def stop(self, trials: Sequence[Status], reason: str, release: bool) -> None:
        self.target.ask(
            "cancel", names=[run.name for run in trials], **endings(trials), reason=reason, release=release
        )
