"""Who is launching, where to, and onto which platform."""

import os
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from .. import project as paths
from ..config.models import StackConfig
from ..errors import Findings, InvalidError
from ..hardware.library import Library
from ..hardware.profile import Profile
from ..identity import digest, local_user
from ..project import Project
from ..spec import Location
from ..targets import Target, open_target
from ..targets.kubernetes.platform import Layout, namespaces
from .layouts import attach, provide
from .receipt import Receipt

if TYPE_CHECKING:
    from ..targets.kubernetes.api import Api


@dataclass(frozen=True)
class Site:
    project: Project
    stack: str
    config: StackConfig
    owner: str
    scope: str
    location: Location
    layouts: tuple[Layout, ...]  # on Kubernetes: one for each namespace, and only a platform has several

    @property
    def layout(self) -> Layout | None:
        return self.layouts[0] if self.layouts else None

    @cached_property
    def target(self) -> Target:
        return open_target(self.location)

    @property
    def offered(self) -> dict[str, Profile] | None:
        """The profiles that a `run` stack is held to."""
        return self.layouts[0].profiles if self.config.role == "run" and self.layouts else None

    @cached_property
    def library(self) -> Library:
        return Library(self.project.root, self.offered)


def current_owner(config: StackConfig, earlier: Receipt | None) -> str:
    return config.owner or os.environ.get("LAUNCHER_ID") or (earlier.owner if earlier else local_user())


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
    namespace = namespaces(config)[0]
    if recorded and recorded.namespace in namespaces(config):
        namespace = recorded.namespace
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


def api_at(location: Location) -> "Api":
    from ..targets.kubernetes.target import KubernetesTarget

    return KubernetesTarget(location).api


def find_site(
    config: StackConfig,
    project: Project,
    stack: str,
    findings: Findings,
    earlier: Receipt | None = None,
    *,
    scope: str | None = None,
    connect: bool = True,
    seen: Layout | None = None,
) -> Site:
    """Without `connect`, the cluster is taken to be as it was `seen`. Only a new `run` stack must ask."""
    owner = current_owner(config, earlier)
    scope = scope or (earlier.scope if earlier else digest(owner, stack, str(project.root)))
    if config.role == "run" and not (seen and seen.shared and seen.namespace == config.kubernetes.namespace):
        connect = True
    location = locate(config, earlier.location if earlier else None, findings, connect)
    library = Library(project.root)
    for name in set(config.profiles) - set(library.names):
        library.get(name, "profiles", findings)
    layouts: tuple[Layout, ...] = ()
    if config.target == "kubernetes":
        api = api_at(location) if connect else None
        if config.role == "run":
            layouts = (attach(config, api, seen, findings),)
        else:
            layouts = provide(config, scope, library, api, seen, findings)
    return Site(project, stack, config, owner, scope, location, layouts)
