"""The Kubernetes platform under a stack's runs, and a run's place on it."""

from typing import TYPE_CHECKING

from ..config.load import RunRequest
from ..config.models import StackConfig
from ..errors import Findings, ForbiddenError, suggest
from ..hardware.library import Library
from ..hardware.profile import Profile
from ..spec import PodSpec
from ..targets.kubernetes import kinds
from ..targets.kubernetes.platform import PUBLISHED, Features, Layout, namespaces, wants_pools
from . import resources

if TYPE_CHECKING:
    from ..targets.kubernetes.api import Api

NO_NEURON = "Inferentia and Trainium are offered on Batch only"


def _features(config: StackConfig, api: "Api | None", seen: Layout | None) -> Features:
    install = config.kubernetes.install
    if config.made_cluster:
        found = Features(zones=True)
    elif api is None:
        found = seen.features if seen else Features(karpenter=True)
    else:
        try:
            zones = not api.find(kinds.NODE, f"!{kinds.ZONE_LABEL}")
        except ForbiddenError:
            zones = False
        found = Features(
            karpenter=api.serves(kinds.NODE_POOL), kueue=api.serves(kinds.CLUSTER_QUEUE), zones=zones
        )
    return found.replace(**{addon: True for addon in ("karpenter", "kueue") if addon in install})


def provide(
    config: StackConfig,
    scope: str,
    library: Library,
    api: "Api | None",
    seen: Layout | None,
    findings: Findings,
) -> tuple[Layout, ...]:
    settings, features = config.kubernetes, _features(config, api, seen)
    if "karpenter" in settings.install and not settings.cluster_name:
        fix = "set the EKS cluster's name."
        findings.add("kubernetes.clusterName", None, "installing Karpenter needs it", fix)
    if wants_pools(settings) and not features.karpenter:
        findings.warn("The cluster has no Karpenter, so no node pools are made.")
    needed = (
        config.role == "platform" or config.made_cluster or (wants_pools(settings) and features.karpenter)
    )
    names = (config.profiles or library.suitable) if needed else ()
    profiles = [profile for name in names if (profile := library.get(name, "profiles", findings))]
    for name in (one.name for one in profiles if one.has_neurons and config.profiles):
        findings.add("profiles", name, NO_NEURON, "remove it, or set target to batch.")
    profiles = [profile for profile in profiles if not profile.has_neurons]
    for team, quota in config.quota.teams.items():
        for name in quota.profiles.keys() - {profile.name for profile in profiles if profile.has_gpus}:
            what, fix = "the platform offers no such GPU profile", "remove it, or add it to `profiles`."
            findings.add(f"quota.teams.{team}.profiles.{name}", quota.profiles[name], what, fix)
    layouts = tuple(Layout.of(config, one, scope, features, profiles) for one in namespaces(config))
    if any(layout.quota for layout in layouts) and not features.kueue:
        findings.warn(
            "The cluster has no Kueue, so a ResourceQuota holds each team's total. Runs start in no set "
            "order, priorities have no effect, and a run of several nodes may get only some."
        )
    return layouts


def attach(config: StackConfig, api: "Api | None", seen: Layout | None, findings: Findings) -> Layout:
    settings, layout = config.kubernetes, seen
    if api:
        try:
            published = api.get(kinds.CONFIG_MAP, PUBLISHED)
            what = "no platform stack serves this namespace"
        except ForbiddenError:
            published, what = None, "you are not among this namespace's launchers"
        if published is None:
            fix = "check the name, or ask whoever runs the platform. To work alone, set role to solo."
            findings.add("kubernetes.namespace", settings.namespace, what, fix)
            findings.raise_problems()
        layout = Layout.from_published(published or {})
    assert layout
    return layout.replace(
        secrets=tuple(dict.fromkeys((*layout.secrets, *settings.secrets))),
        image_pull_secrets=tuple(dict.fromkeys((*layout.image_pull_secrets, *settings.image_pull_secrets))),
        service_account=settings.service_account or layout.service_account,
    )


def place_pod(
    request: RunRequest,
    profile: Profile,
    asked: resources.Share,
    layout: Layout,
    scope: str,
    findings: Findings,
) -> PodSpec:
    priority = request.config.priority
    if profile.has_neurons:
        findings.add(request.key("profile"), profile.name, NO_NEURON, "use another, or set target to batch.")
    pod = layout.pod(request.config, profile, asked.gpus, scope)
    resources.check_quota(request, asked, layout, findings)
    if priority and priority not in layout.priorities:
        fix = suggest(priority, layout.priorities) if layout.priorities else "remove it."
        findings.add(request.key("priority"), priority, "the platform has no such priority", fix)
    if pod.pool:
        resources.check_pool_limit(request, profile, asked, findings)
    elif layout.pools and profile.instance_types:
        findings.add(
            request.key("profile"),
            profile.name,
            "the stack makes no node pool for it",
            "add it to `profiles`.",
        )
    else:
        why = (
            "the stack has no pool (see kubernetes.clusterName)"
            if layout.features.karpenter
            else "the cluster has no Karpenter"
        )
        labels = ", ".join(f"{key}={value}" for key, value in profile.node_selector.items())
        findings.warn(
            f"Profile {profile.name}: {why}, "
            f"so runs use the profile's own selectors ({labels or 'any node'})."
        )
    if request.config.spot and not (layout.features.karpenter or pod.pool):
        findings.warn(f"{request.key('spot')} has no effect on a cluster without Karpenter.")
    return pod
