"""The add-ons that a stack can install, and the keys that choose their charts."""

from typing import Annotated, Literal, get_args

from .fields import Document, Line, Word, key, one_of, shaped
from .section import Section

AddonName = Literal["trainer", "karpenter", "nvidia", "kueue", "efa", "kuberay"]
Addon = Annotated[AddonName, one_of(*get_args(AddonName))]
Repository = Annotated[
    str,
    shaped(
        r"(https?|oci)://[^\s@]+",
        "a chart repository",
        "write it like oci://mirror.example/charts, with no password: Helm's own login is used.",
    ),
]


class ChartConfig(Section):
    chart: Line | None = key(
        "an `oci://` address, a name in `repository`, or a path", otherwise="the maker's"
    )
    repository: Repository | None = key("a mirror that holds the chart, as `https://...` or `oci://...`")
    version: Word | None = key("the chart's version", otherwise="the pinned one")
    values: Document = key("Helm values, over trainstack's", {})
