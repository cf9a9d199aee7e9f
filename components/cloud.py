"""The seam between a cloud's cluster and the platform on it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pulumi


@dataclass(frozen=True)
class Cloud:
    kubeconfig: pulumi.Input[str]
    # By namespace and mount: the CSI source of a fixed path. A dynamic claim, made again, would be empty.
    volumes: Mapping[str, Mapping[str, Mapping[str, Any]]]
    node_class: Mapping[str, Any] = field(default_factory=dict)  # where Karpenter's nodes go, and as whom
