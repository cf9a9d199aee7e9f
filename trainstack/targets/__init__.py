"""The places where runs run. Each is imported only when it is used."""

from ..location import Location
from .base import Target

__all__ = ["Target", "open_target"]


def open_target(location: Location) -> Target:
    if location.target == "batch":
        from .batch.target import BatchTarget

        return BatchTarget(location)
    if location.target == "slurm":
        from .slurm.target import SlurmTarget

        return SlurmTarget(location)
    if location.cloud:
        from .kubernetes.made_target import MadeClusterTarget

        return MadeClusterTarget(location)
    if location.target == "kubernetes":
        from .kubernetes.target import KubernetesTarget

        return KubernetesTarget(location)
    from .local.target import LocalTarget

    return LocalTarget(location)
