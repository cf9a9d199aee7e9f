"""The `local` target: each run is a detached process and a folder under TRAINSTACK_HOME."""

from ...model.location import Location
from ...model.traits import Traits
from ..base import Target

TRAITS = Traits(
    this_machine=True,
    ignored=("spot", "fallback", "priority", "serviceAccount", "claims"),
    poll=0.2,
    files_poll=1,
    advice={
        "no-capacity": "wait, as it starts by itself; or {kill} and choose GPUs with "
        "{key}.env.CUDA_VISIBLE_DEVICES"
    },
)


def open_at(location: Location) -> Target:
    from .sweeper import LocalSweeper
    from .target import LocalTarget

    target = LocalTarget(location)
    target.sweeper = LocalSweeper(target)
    return target
