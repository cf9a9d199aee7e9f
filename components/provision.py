"""Declares what a stack's runs stand on, whichever its target."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import pulumi

from trainstack.aws import idle_cost
from trainstack.aws.ground import Ground
from trainstack.gcp import ground as gcp_ground
from trainstack.gcp.ground import GcpGround
from trainstack.runs.site import Site
from trainstack.targets.batch.layout import BatchLayout

from .cloud import Cloud
from .handles import SecretHandle

if TYPE_CHECKING:
    from trainstack.targets.kubernetes.survey import Survey

    from .gcp.gke import Gke


@dataclass(frozen=True)
class Provisioned:
    """Give each TrainJob `resources` as `after`, and `providers` in its options."""

    resources: list[pulumi.Resource] = field(default_factory=list)
    providers: list[pulumi.ProviderResource] = field(default_factory=list)


class AwsPlatform(pulumi.ComponentResource):
    """All that a stack makes in an AWS account: for Batch, or for an EKS cluster."""

    cloud: Cloud | None = None

    def __init__(self, name: str, site: Site, opts: pulumi.ResourceOptions | None = None) -> None:
        from .aws.foundation import Foundation, FoundationArgs

        super().__init__("trainstack:aws:Platform", name, None, opts)
        place, ground, child = site.location.aws, site.ground, pulumi.ResourceOptions(parent=self)
        assert place
        assert isinstance(ground, Ground)
        if isinstance(site.offer, BatchLayout):
            from .aws.batch import FOLDER, Batch, BatchArgs

            foundation = Foundation(name, FoundationArgs(place, ground, [FOLDER]), child)
            Batch(
                "batch",
                BatchArgs(place, ground, site.config, site.offer, foundation),
                foundation.beneath(self),
            )
        else:
            from .aws.eks import Eks, EksArgs

            foundation = Foundation(
                name, FoundationArgs(place, ground, [one.namespace for one in site.layouts]), child
            )
            cluster = EksArgs(place, ground, site.config, site.layouts, foundation)
            self.cloud = Eks("cluster", cluster, foundation.beneath(self)).cloud
        self.register_outputs({})


def describe_platform(site: Site) -> str | None:
    """What the platform costs while idle."""
    if site.location.gcp and isinstance(site.ground, gcp_ground.GcpGround):
        return gcp_ground.describe_platform(site.location.gcp, site.ground)
    if site.location.aws and isinstance(site.ground, Ground):
        return idle_cost.describe_platform(site.location.aws, site.ground, site.config.makes_eks)
    return None


def provision(
    site: Site,
    secrets: Mapping[str, pulumi.Input[str]],
    surveys: "Sequence[Survey] | None" = None,
    own: pulumi.ProviderResource | None = None,
) -> Provisioned:
    """Declare the platform that a site needs, if any.

    `surveys` and `own`, the dynamic provider, are for a program that has them already.
    """
    cloud: AwsPlatform | Gke | None = AwsPlatform("aws", site) if isinstance(site.ground, Ground) else None
    if site.location.gcp and isinstance(site.ground, GcpGround):
        from .gcp import gke

        cloud = gke.Gke("gcp", gke.GkeArgs(site.location.gcp, site.ground, site.layouts))
    beneath: list[pulumi.Resource] = [cloud] if cloud else []
    if isinstance(site.offer, BatchLayout):
        secret = SecretHandle("secrets", site, secrets, pulumi.ResourceOptions(provider=own))
        return Provisioned([*beneath, secret])
    if not site.layouts:
        return Provisioned()
    from .platform import Platform, PlatformArgs

    args = PlatformArgs(site, secrets, surveys, cloud.cloud if cloud else None)
    platform = Platform("platform", args, pulumi.ResourceOptions(depends_on=beneath))
    return Provisioned([platform], [platform.provider])
