"""The `slurm` target: each run is a batch job, and a folder on the cluster's shared file system."""

from ...model.location import Location
from ...model.traits import Traits
from ..base import Target

TRAITS = Traits(
    ignored=("spot", "priority", "serviceAccount", "claims"),
    files_poll=10,
    advice={
        "no-capacity": "wait; `squeue --start` has Slurm's estimate",
        "quota": "wait for your other jobs, or {kill} and use another slurm.account or slurm.qos",
        "suspended": "release it with scontrol, or {kill} and correct slurm.partition or slurm.time",
    },
)


def open_at(location: Location) -> Target:
    from .sweeper import SlurmSweeper
    from .target import SlurmTarget

    target = SlurmTarget(location)
    target.sweeper = SlurmSweeper(target)
    return target
