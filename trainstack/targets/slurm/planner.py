"""Finds a Slurm cluster, and a run's sbatch options, which are tried there before anything is launched."""

import math
from collections.abc import Iterator
from dataclasses import replace

from ...config.load import RunRequest
from ...config.slurm import SlurmJob
from ...hardware.profile import Profile
from ...model.location import Location
from ...model.spec import RunSpec, SlurmSpec
from ...model.units import show_seconds
from .. import resources
from ..checks import Check, check
from ..planner import Destination, Planner, Search
from . import sbatch
from .target import SlurmTarget


class SlurmPlanner(Planner):
    def locate(self, search: Search) -> Location:
        """Another login node of the same cluster is the same place."""
        settings = self.config.slurm
        place = Location(
            target="slurm", context=settings.host or "", python=settings.python, home=settings.root
        )
        if not search.connect:
            return search.recorded or place
        home, cluster = SlurmTarget(place).ask("resolve")
        return place.replace(home=home, cluster=cluster)

    def size(self, request: RunRequest, profile: Profile) -> tuple[resources.Share, float | None]:
        """The cluster's machines and prices are not those of the profile's instances."""
        asked = resources.share(request, replace(profile, machines=()), self.findings)
        return asked, None if profile.price is None else profile.price * request.config.nodes

    def examine(self, to: Destination) -> Iterator[Check]:
        partitions = ", ".join(pool.name for pool in to.target.capacity().pools)
        yield check(
            "slurm", True, f"cluster {to.location.cluster} has {partitions}; runs are in {to.location}"
        )

    def place(
        self, request: RunRequest, profile: Profile, spec: RunSpec, to: Destination, connect: bool
    ) -> RunSpec:
        target, settings, findings = to.target, self.config.slurm, self.findings
        assert isinstance(target, SlurmTarget)
        own = request.config.slurm or SlurmJob()
        changes = own.model_dump(exclude_none=True) | {"options": settings.options | own.options}
        wanted = settings.model_copy(update=changes)
        if wanted.time and wanted.time < (least := sbatch.shortest_stay(spec.grace) + 60):
            key = request.key("slurm.time") if own.time else "slurm.time"
            findings.add(
                key,
                show_seconds(wanted.time),
                "it would be spent on saving",
                f"use {show_seconds(least)} or more.",
            )
        if request.config.image and not wanted.container:
            findings.warn(f"{request.key('image')} has no effect without slurm.container.")
        if spec.packages and wanted.container == "pyxis":
            findings.warn(
                f"{request.key('requirements')}: with Pyxis the job builds it, so it must reach an index."
            )
        limit = (
            target.ask_once("time_limit", partition=wanted.partition) if connect and spec.time_limit else None
        )
        options = sbatch.options_for(spec, wanted, sbatch.seconds_of(limit))
        if refusal := connect and target.ask_once("refusal", options=options):
            fix = f"change the run's resources or slurm.*. It asks for: {' '.join(options)}"
            findings.add(
                request.key("profile"),
                spec.profile,
                f"sbatch refuses the job: {' '.join(refusal.splitlines())}",
                fix,
            )
        slurm = SlurmSpec(
            options=options, cpus=math.ceil(spec.cpu), python=settings.python, container=wanted.container
        )
        return spec.replace(slurm=slurm)


PLANNER = SlurmPlanner
