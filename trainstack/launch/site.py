"""Who is launching, where to, and onto which platform."""

import os
from dataclasses import dataclass
from functools import cached_property

from .. import project as paths
from ..config.models import StackConfig
from ..errors import Findings, InvalidError
from ..hardware.library import Library
from ..hardware.profile import Profile
from ..identity import digest, local_user
from ..project import Project
from ..spec import Location
from ..targets import Target, open_target
from ..targets.kubernetes import kinds
from ..targets.kubernetes.platform import Layout, wants_pools
from .receipt import Receipt


@dataclass(frozen=True)
class Site:
    project: Project
    stack: str
    owner: str
    scope: str
    location: Location
    layout: Layout | None  # on Kubernetes

    @cached_property
    def target(self) -> Target:
        return open_target(self.location)

    @cached_property
    def library(self) -> Library:
        return Library(self.project.root)


def locate(config: StackConfig, recorded: Location | None, findings: Findings, connect: bool) -> Location:
    """Only the config moves a stack. Another TRAINSTACK_HOME or current context does not."""
    if recorded and recorded.target != config.target:
        recorded = None
    if config.target == "local":
        home = str(paths.home())
        if recorded and recorded.home != home:
            findings.warn(
                f"This stack keeps its runs in {recorded.home} until it is destroyed, not in {home}."
            )
        return recorded or Location(target="local", home=home)
    context = config.kubernetes.context or (recorded.context if recorded else "")
    cluster = recorded.cluster if recorded and recorded.context == context else ""
    namespace = config.kubernetes.namespace
    if connect and not cluster:
        from ..targets.kubernetes.api import Api, choose_context
        from ..targets.kubernetes.target import cluster_identity

        try:
            context = choose_context(context or None)
        except InvalidError as error:
            findings.add("kubernetes.context", context or None, error.what, error.fix)
            findings.raise_problems()
        cluster = cluster_identity(Api(context, namespace))
    return Location(target="kubernetes", context=context, namespace=namespace, cluster=cluster)


def _pools(config: StackConfig, library: Library, karpenter: bool, findings: Findings) -> tuple[Profile, ...]:
    settings = config.kubernetes
    if "karpenter" in settings.install and not settings.cluster_name:
        findings.add(
            "kubernetes.clusterName", None, "installing Karpenter needs it", "set the EKS cluster's name."
        )
    if wants_pools(settings) and not karpenter:
        findings.warn("The cluster has no Karpenter, so no node pools are made.")
    if not (wants_pools(settings) and karpenter):
        return ()
    profiles = (library.get(name, "profiles", findings) for name in config.profiles or library.names)
    return tuple(profile for profile in profiles if profile and profile.instance_types)


def find_site(
    config: StackConfig,
    project: Project,
    stack: str,
    findings: Findings,
    earlier: Receipt | None = None,
    *,
    scope: str | None = None,
    connect: bool = True,
) -> Site:
    """Without `connect`, no cluster is asked, and it is taken to be as the last update found it."""
    owner = config.owner or os.environ.get("LAUNCHER_ID") or (earlier.owner if earlier else local_user())
    scope = scope or (earlier.scope if earlier else digest(owner, stack, str(project.root)))
    location = locate(config, earlier.location if earlier else None, findings, connect)
    library = Library(project.root)
    for name in set(config.profiles) - set(library.names):
        library.get(name, "profiles", findings)
    if config.target == "local":
        return Site(project, stack, owner, scope, location, None)
    if "karpenter" in config.kubernetes.install:
        karpenter = True
    elif connect:
        from ..targets.kubernetes.target import KubernetesTarget

        karpenter = KubernetesTarget(location).api.serves(kinds.NODE_POOL)
    else:
        karpenter = earlier.karpenter if earlier and earlier.location.target == "kubernetes" else True
    layout = Layout(config, scope, karpenter, _pools(config, library, karpenter, findings))
    return Site(project, stack, owner, scope, location, layout)
