"""A run's sbatch options, tried on Slurm before anything is launched."""

import math

from ..config.load import RunRequest
from ..config.models import SlurmJob
from ..errors import Findings
from ..spec import RunSpec, SlurmSpec
from ..targets.slurm import sbatch
from ..targets.slurm.target import SlurmTarget
from ..units import show_seconds
from .site import Site


def place_on_slurm(
    request: RunRequest, spec: RunSpec, site: Site, connect: bool, findings: Findings
) -> RunSpec:
    target, settings = site.target, site.config.slurm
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
    limit = target.ask_once("time_limit", partition=wanted.partition) if connect and spec.time_limit else None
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
