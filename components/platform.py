"""Everything that a stack provisions on an existing Kubernetes cluster."""

import os
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

import pulumi
import pulumi_kubernetes as kubernetes

from trainstack.errors import Findings, TrainstackError
from trainstack.launch.site import Site
from trainstack.spec import Location
from trainstack.targets.kubernetes.platform import stack_object
from trainstack.targets.kubernetes.survey import Survey
from trainstack.targets.kubernetes.target import KubernetesTarget
from trainstack.units import show_mebibytes

from .addons import Addons, AddonsArgs
from .messages import plain_errors, report
from .node_pools import NodePools, NodePoolsArgs
from .secrets import Secrets, SecretsArgs
from .storage import Storage, StorageArgs


@dataclass(frozen=True)
class PlatformArgs:
    site: Site
    secrets: Mapping[str, pulumi.Input[str]] = field(default_factory=dict, repr=False)
    survey: Survey | None = None  # where the program has made one already


def survey_cluster(site: Site, findings: Findings) -> Survey:
    assert site.layout
    assert isinstance(site.target, KubernetesTarget)
    survey = Survey(site.target.api, site.layout, findings)
    survey.check_platform()
    return survey


def _fetch_plugin() -> None:
    """A project's env file stops Pulumi from fetching plugins, so that `local` needs none."""
    if os.environ.get("TRAINSTACK_FETCH_PLUGINS") != "true" or shutil.which("pulumi-resource-kubernetes"):
        return
    command = ["pulumi", "plugin", "install", "resource", "kubernetes", version("pulumi-kubernetes")]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise TrainstackError(f"`{' '.join(command)}` failed: {done.stderr.strip()}")


def _provider(name: str, location: Location, opts: pulumi.ResourceOptions) -> kubernetes.Provider:
    # The SDK would copy $KUBECONFIG into the state as one path. It may list several, and differs
    # between machines. Without it, the provider reads the variable itself, as trainstack does.
    ambient = os.environ.pop("KUBECONFIG", None)
    try:
        return kubernetes.Provider(
            name,
            context=location.context,
            # With this, no kubeconfig edit replaces the provider, and with it every resource.
            cluster_identifier=location.cluster or location.context,
            enable_secret_mutable=True,
            upsert_existing_objects=True,
            opts=opts,
        )
    finally:
        if ambient is not None:
            os.environ["KUBECONFIG"] = ambient


def _taken_back(survey: Survey) -> dict[str, dict[str, Any]]:
    """Declaring another access mode or class would replace a claim."""
    return {
        mount: {
            "accessModes": survey.claims[mount]["spec"]["accessModes"],
            "resources": {"requests": {"storage": show_mebibytes(size)}},
        }
        for mount, size in survey.sizes.items()
    }


class Platform(pulumi.ComponentResource):
    """Pass `provider` to each TrainJob in `opts.providers`, and the platform itself in `after`."""

    provider: kubernetes.Provider

    def __init__(self, name: str, args: PlatformArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        site, survey = args.site, args.survey
        with plain_errors():
            if survey is None:
                survey = survey_cluster(site, Findings())
                report(survey.findings)
            own_namespace = survey.namespace_is_ours()
            _fetch_plugin()
        super().__init__("trainstack:index:Platform", name, None, opts)
        layout, settings = survey.layout, survey.layout.config.kubernetes
        self.provider = _provider(name, site.location, pulumi.ResourceOptions(parent=self))

        def child(*after: pulumi.Resource) -> pulumi.ResourceOptions:
            return pulumi.ResourceOptions(parent=self, providers=[self.provider], depends_on=list(after))

        storage_args = StorageArgs(
            namespace=settings.namespace,
            create_namespace=own_namespace,
            volumes=layout.config.volumes,
            storage_class=settings.storage_class,
            existing=settings.claims,
            taken_back=_taken_back(survey),
        )
        storage = Storage("storage", storage_args, child())
        secrets = SecretsArgs(
            settings.namespace, stack_object(site.scope), args.secrets, settings.service_account
        )
        Secrets("secrets", secrets, child(storage))
        addons = [Addons("addons", AddonsArgs(settings), child())] if settings.install else []
        if layout.pools:
            NodePools("pools", NodePoolsArgs(layout.pools, site.scope, settings), child(*addons))
        self.register_outputs({})
