"""An EKS cluster with its system nodes, drivers and identities, ready for a platform."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pulumi
from pulumi_aws import ec2, eks

from trainstack.aws import policies
from trainstack.aws.ground import Ground
from trainstack.aws.idle_cost import SYSTEM_DISK, SYSTEM_NODE, SYSTEM_NODES
from trainstack.config.models import S3Config, StackConfig
from trainstack.model.identity import digest
from trainstack.model.location import AwsPlace
from trainstack.runner.hosts.base import MOUNTS
from trainstack.targets.kubernetes import rights
from trainstack.targets.kubernetes.clouds import kubeconfig
from trainstack.targets.kubernetes.platform import Layout

from ..cloud import Cloud
from ..storage import mountpoint
from .foundation import Foundation
from .karpenter import KarpenterAccess, KarpenterAccessArgs
from .roles import Role, RoleArgs, grant_launchers

VERSION = "1.35"
NODE_POLICIES = (
    "AmazonEKSWorkerNodePolicy",
    "AmazonEKS_CNI_Policy",
    "AmazonEC2ContainerRegistryPullOnly",
    "AmazonSSMManagedInstanceCore",
)


@dataclass(frozen=True)
class EksArgs:
    place: AwsPlace
    ground: Ground
    config: StackConfig
    layouts: Sequence[Layout]
    foundation: Foundation


def _volumes(args: EksArgs, namespace: str) -> dict[str, Any]:
    """Of the bucket, each namespace gets a part, which its pods reach as themselves."""
    data, place = args.foundation.data, args.place
    handles = {
        mount: pulumi.Output.concat(data.file_system_id, "::", data.access_points[namespace, mount])
        for mount in MOUNTS
    }
    part = S3Config(bucket=place.bucket, region=place.region, prefix=namespace)
    bucket = mountpoint(
        part, f"{place.bucket}-{namespace}", authenticationSource="pod", stsRegion=place.region
    )
    return {
        mount: {"csi": {"driver": "efs.csi.aws.com", "volumeHandle": handles[mount]}} for mount in MOUNTS
    } | {"s3": bucket}


class Eks(pulumi.ComponentResource):
    """Whatever is declared on the cluster must depend on this, so that Karpenter outlives its nodes."""

    cloud: Cloud

    def __init__(self, name: str, args: EksArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__("trainstack:aws:Eks", name, None, opts)
        self._child = child = pulumi.ResourceOptions(parent=self)
        place, network = args.place, args.foundation.network
        role = Role(
            "cluster",
            RoleArgs(place, "eks", policy_arns=[policies.managed(place, "AmazonEKSClusterPolicy")]),
            child,
        )
        cluster = eks.Cluster(
            name,
            name=place.prefix,
            version=args.config.aws.eks_version or VERSION,
            role_arn=role.arn,
            vpc_config={
                "subnet_ids": network.subnet_ids,
                "endpoint_private_access": True,
                "endpoint_public_access": True,
            },
            access_config={
                "authentication_mode": "API",
                "bootstrap_cluster_creator_admin_permissions": False,
            },
            # Without a version of the user's, a later default must not upgrade the cluster under its runs.
            opts=child.merge(
                pulumi.ResourceOptions(ignore_changes=[] if args.config.aws.eks_version else ["version"])
            ),
        )
        groups = [network.security_group_id, cluster.vpc_config.cluster_security_group_id]
        node = Role(
            "node",
            RoleArgs(place, "ec2", policy_arns=[policies.managed(place, one) for one in NODE_POLICIES]),
            child,
        )
        self._system(name, args, cluster, node, groups)
        self._admit(args, cluster)
        KarpenterAccess("karpenter", KarpenterAccessArgs(place, cluster.name), child)
        for layout in args.layouts:
            self._identity(args, cluster, layout)
        self.cloud = Cloud(
            kubeconfig=pulumi.Output.all(cluster.endpoint, cluster.certificate_authority.data).apply(
                lambda found: json.dumps(kubeconfig(place, *found))
            ),
            volumes={layout.namespace: _volumes(args, layout.namespace) for layout in args.layouts},
            node_class={
                "instanceProfile": node.instance_profile.name,
                "subnetSelectorTerms": [{"id": subnet} for subnet in network.subnet_ids],
                "securityGroupSelectorTerms": [{"id": group} for group in groups],
                "tags": place.tags,
            },
        )
        self.register_outputs({})

    def _system(
        self, name: str, args: EksArgs, cluster: eks.Cluster, node: Role, groups: Sequence[pulumi.Input[str]]
    ) -> None:
        """A few CPU nodes for the controllers and helper pods, and EKS's own add-ons."""
        entry = eks.AccessEntry(
            "node", cluster_name=cluster.name, principal_arn=node.arn, type="EC2_LINUX", opts=self._child
        )
        disk: Any = {"volume_size": SYSTEM_DISK, "volume_type": "gp3", "encrypted": "true"}
        template = ec2.LaunchTemplate(
            name,
            vpc_security_group_ids=groups,
            block_device_mappings=[{"device_name": "/dev/xvda", "ebs": disk}],
            metadata_options={"http_tokens": "required", "http_put_response_hop_limit": 1},
            tag_specifications=[
                {"resource_type": "instance", "tags": {"Name": args.place.prefix, **args.place.tags}}
            ],
            opts=self._child,
        )
        nodes = eks.NodeGroup(
            name,
            cluster_name=cluster.name,
            node_role_arn=node.arn,
            subnet_ids=args.foundation.network.subnet_ids,
            ami_type="AL2023_x86_64_STANDARD",
            instance_types=[SYSTEM_NODE],
            scaling_config={
                "min_size": SYSTEM_NODES,
                "desired_size": SYSTEM_NODES,
                "max_size": SYSTEM_NODES + 1,
            },
            launch_template={
                "id": template.id,
                "version": template.latest_version.apply(lambda one: str(int(one))),
            },
            opts=self._child.merge(pulumi.ResourceOptions(depends_on=[entry])),
        )
        # The claims are static and bucket mounts log in as their pod, so no driver needs a role.
        everywhere = json.dumps({"node": {"tolerateAllTaints": True}})
        addons = {
            "eks-pod-identity-agent": None,
            "aws-efs-csi-driver": None,
            "aws-mountpoint-s3-csi-driver": everywhere,
        }
        for addon, values in (
            {"vpc-cni": json.dumps({"enableNetworkPolicy": "true"}), "kube-proxy": None, "coredns": None}
            | addons
        ).items():
            eks.Addon(
                addon,
                cluster_name=cluster.name,
                addon_name=addon,
                configuration_values=values,
                resolve_conflicts_on_create="OVERWRITE",
                opts=self._child.merge(pulumi.ResourceOptions(depends_on=[nodes])),
            )

    def _admit(self, args: EksArgs, cluster: eks.Cluster) -> None:
        config = args.config
        admins = dict.fromkeys((args.ground.creator, *config.aws.admins))
        named = (
            *config.kubernetes.launchers,
            *(one for team in config.quota.teams.values() for one in team.launchers),
        )
        launchers = dict.fromkeys(one for one in named if one.startswith("arn:"))
        for arn in admins | launchers:
            name = f"access-{digest(arn)}"
            entry = eks.AccessEntry(
                name,
                cluster_name=cluster.name,
                principal_arn=arn,
                kubernetes_groups=[rights.iam_group(arn)],
                opts=self._child,
            )
            if arn in admins:
                eks.AccessPolicyAssociation(
                    name,
                    cluster_name=cluster.name,
                    principal_arn=entry.principal_arn,
                    policy_arn=f"arn:{args.place.partition}:eks::aws:cluster-access-policy/AmazonEKSClusterAdminPolicy",
                    access_scope={"type": "cluster"},
                    opts=self._child,
                )
        if config.role == "platform":
            grant_launchers(args.place, policies.eks_launcher(args.place), launchers, self._child)

    def _identity(self, args: EksArgs, cluster: eks.Cluster, layout: Layout) -> None:
        """A namespace's jobs reach its own part of the bucket."""
        name, statements = (
            f"job-{digest(layout.namespace)}",
            policies.bucket_access(args.place, f"{layout.namespace}/"),
        )
        role = Role(name, RoleArgs(args.place, "pods.eks", statements, args.config.aws.policies), self._child)
        eks.PodIdentityAssociation(
            name,
            cluster_name=cluster.name,
            namespace=layout.namespace,
            service_account=layout.service_account,
            role_arn=role.arn,
            opts=self._child,
        )
