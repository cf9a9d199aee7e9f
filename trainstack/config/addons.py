"""The add-ons that a stack can install, and the keys that choose their charts."""

from typing import Annotated, Literal

from .fields import (
    Line,
    key,
    one_of,
)
from .section import Section

ADDONS = ("trainer", "karpenter", "nvidia", "kueue", "efa", "kuberay")
Addon = Annotated[Literal["trainer", "karpenter", "nvidia", "kueue", "efa", "kuberay"], one_of(*ADDONS)]


class ChartConfig(Section):
    chart: Line | None = key(
        "an `oci://` address, a name in `repository`, or a path", otherwise="the maker's"
    )
