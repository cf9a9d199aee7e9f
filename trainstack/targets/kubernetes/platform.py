"""The names of what a stack provides to its runs. Pure: the same config gives the same names."""

from dataclasses import dataclass

from ...config.models import KubernetesConfig, S3Config, StackConfig
from ...hardware.profile import Profile
from ...identity import digest, slug
from ...spec import PodSpec

MOUNTS = ("data", "checkpoints", "cache")


def claim_names(existing: dict[str, str | None], s3: S3Config) -> dict[str, str]:
    """The claim behind each mount. Stacks that share a namespace share these."""
    own = {mount: f"trainstack-{mount}" for mount in MOUNTS}
    if s3.bucket:  # a volume cannot be pointed at another bucket, so each gets its own
        own["s3"] = f"trainstack-s3-{digest(s3.bucket, s3.region, s3.prefix)}"
    return own | {mount: name for mount, name in existing.items() if name}


def stack_object(scope: str) -> str:
    """The name of a stack's own Secret and service account."""
    return f"trainstack-{scope}"


def pool_name(profile: Profile, scope: str) -> str:
    """Pools are cluster-wide, and deleting one ends its nodes, so no two stacks may share a name."""
    return f"{slug(profile.name)}-{scope}"


def wants_pools(settings: KubernetesConfig) -> bool:
    return bool(settings.cluster_name or settings.node_class)


@dataclass(frozen=True)
class Layout:
    config: StackConfig
    scope: str
    karpenter: bool  # the cluster has it, or will have
    pools: tuple[Profile, ...] = ()

    @property
    def claims(self) -> dict[str, str]:
        return claim_names(self.config.kubernetes.claims.model_dump(), self.config.volumes.s3)

    def _needs(self, pools: list[str]) -> list[str]:
        settings = self.config.kubernetes
        account = [] if settings.service_account else [f"service account {stack_object(self.scope)}"]
        return [
            *account,
            *(f"node pool {pool}" for pool in pools),
            *(f"add-on {one}" for one in settings.install),
        ]

    def provides(self) -> set[str]:
        return set(self._needs([pool_name(profile, self.scope) for profile in self.pools]))

    def pod(self, profile: Profile, spot: bool) -> PodSpec:
        settings = self.config.kubernetes
        pool = pool_name(profile, self.scope) if profile.name in (one.name for one in self.pools) else None
        selector = {"karpenter.sh/nodepool": pool} if pool else dict(profile.node_selector)
        if pool or (spot and self.karpenter):
            selector["karpenter.sh/capacity-type"] = "spot" if spot else "on-demand"
        return PodSpec(
            namespace=settings.namespace,
            claims=self.claims,
            service_account=settings.service_account or stack_object(self.scope),
            own_secret=stack_object(self.scope),
            secrets=settings.secrets,
            image_pull_secrets=settings.image_pull_secrets,
            helper_image=settings.helper_image,
            pool=pool,
            node_selector=selector,
            needs=tuple(self._needs([pool] if pool else [])),
        )
