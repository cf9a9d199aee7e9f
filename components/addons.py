"""Installs Trainer, Karpenter, Kueue and device plugins from pinned Helm charts."""

from dataclasses import dataclass
from typing import Any

import pulumi

from trainstack.config.models import KubernetesConfig
from trainstack.targets.kubernetes.kinds import without_empty
from trainstack.targets.kubernetes.pools import GPU


@dataclass(frozen=True)
class Chart:
    release: str
    chart: str
    version: str
    namespace: str
    repository: str | None = None


CHARTS = {
    "trainer": Chart(
        "kubeflow-trainer", "oci://ghcr.io/kubeflow/charts/kubeflow-trainer", "2.3.0", "kubeflow-system"
    ),
    "karpenter": Chart("karpenter", "oci://public.ecr.aws/karpenter/karpenter", "1.14.1", "kube-system"),
    "kuberay": Chart(
        "kuberay-operator",
        "kuberay-operator",
        "1.5.0",
        "kuberay-system",
        "https://ray-project.github.io/kuberay-helm/",
    ),
    "kueue": Chart("kueue", "oci://registry.k8s.io/kueue/charts/kueue", "0.17.0", "kueue-system"),
    "efa": Chart(
        "efa", "aws-efa-k8s-device-plugin", "v0.5.7", "kube-system", "https://aws.github.io/eks-charts"
    ),
    "nvidia": Chart(
        "nvidia-device-plugin",
        "nvidia-device-plugin",
        "0.20.0",
        "nvidia-device-plugin",
        "https://nvidia.github.io/k8s-device-plugin",
    ),
}


@dataclass(frozen=True)
class AddonsArgs:
    settings: KubernetesConfig  # install; and for Karpenter, cluster_name and interruption_queue


def _values(addon: str, settings: KubernetesConfig) -> dict[str, Any] | None:
    if addon == "efa":
        return {"tolerations": [{"key": GPU, "operator": "Exists"}]}
    if addon != "karpenter":
        return None
    cluster = {"clusterName": settings.cluster_name, "interruptionQueue": settings.interruption_queue}
    resources = {"requests": {"cpu": "500m", "memory": "1Gi"}, "limits": {"memory": "1Gi"}}
    return {"settings": without_empty(cluster), "controller": {"resources": resources}}


class Addons(pulumi.ComponentResource):
    """Each release is awaited, since Trainer's webhooks refuse everything until it is ready."""

    def __init__(self, name: str, args: AddonsArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        from pulumi_kubernetes.helm import v3 as helm

        super().__init__("trainstack:index:Addons", name, None, opts)
        releases: dict[str, pulumi.Resource] = {}
        for addon in (name for name in CHARTS if name in args.settings.install):
            # Kueue serves only the kinds of job that exist when it starts.
            after = [releases[one] for one in ("trainer", "kuberay") if addon == "kueue" and one in releases]
            chart = CHARTS[addon]
            releases[addon] = helm.Release(
                f"{name}-{addon}",
                name=chart.release,
                chart=chart.chart,
                version=chart.version,
                namespace=chart.namespace,
                create_namespace=True,
                repository_opts=helm.RepositoryOptsArgs(repo=chart.repository) if chart.repository else None,
                values=_values(addon, args.settings),
                timeout=600,
                opts=pulumi.ResourceOptions(parent=self, depends_on=after),
            )
        self.register_outputs({})
