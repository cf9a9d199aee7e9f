"""What a cluster already has, and the mistakes that only this reveals."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from kubernetes.utils.quantity import parse_quantity

from ...config.load import RunRequest
from ...errors import Findings
from ...runner.files import Json
from ...spec import RunSpec
from ...units import MIB, show_mebibytes
from . import kinds
from .api import Api, ForbiddenError
from .kinds import Kind
from .manifests import pod_of
from .platform import MOUNTS, Layout

OBJECT_STORES = ("s3.csi.aws.com", "gcsfuse.csi.storage.gke.io")
SINGLE_NODE_STORES = (
    "disk.csi.azure.com",
    "ebs.csi.aws.com",
    "ebs.csi.eks.amazonaws.com",
    "kubernetes.io/aws-ebs",
    "pd.csi.storage.gke.io",
    "rancher.io/local-path",
)
DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"


@dataclass
class Survey:
    """Where the launcher may not read something, its check is skipped."""

    api: Api
    layout: Layout
    findings: Findings
    claims: dict[str, Json] = field(default_factory=dict)  # those that exist, by mount
    sizes: dict[str, int] = field(default_factory=dict)  # MiB to declare, for those that are ours

    def _get(self, kind: Kind, name: str) -> Json | None:
        """None if it is absent, and empty if we may not look."""
        try:
            return self.api.get(kind, name)
        except ForbiddenError:
            return {}

    def _find(self, kind: Kind, selector: str | None = None) -> list[Json] | None:
        try:
            return self.api.find(kind, selector)
        except ForbiddenError:
            return None

    def namespace_is_ours(self) -> bool:
        namespace = self._get(kinds.NAMESPACE, self.api.namespace)
        return (
            namespace is None
            or kinds.MANAGED.items() <= namespace.get("metadata", {}).get("labels", {}).items()
        )

    def check_platform(self) -> None:
        settings = self.layout.config.kubernetes
        if "trainer" not in settings.install and not self.api.serves(kinds.TRAIN_JOB):
            fix = "install it, or run `pulumi config set kubernetes.install trainer`."
            self.findings.add(
                "kubernetes.context", self.api.context, "the cluster has no Kubeflow Trainer", fix
            )
        named = [("secrets", kinds.SECRET, name) for name in settings.secrets]
        named += [("imagePullSecrets", kinds.SECRET, name) for name in settings.image_pull_secrets]
        named += [("serviceAccount", kinds.SERVICE_ACCOUNT, settings.service_account or "")]
        named += [(f"claims.{mount}", kinds.CLAIM, name or "") for mount, name in settings.claims]
        for key, kind, name in named:
            if name and self._get(kind, name) is None:
                what = f"no such {kind.kind} in namespace {self.api.namespace}"
                self.findings.add(
                    f"kubernetes.{key}", name, what, "create it there, or remove it from this key."
                )
        self.claims = {
            mount: claim
            for mount, name in self.layout.claims.items()
            if (claim := self._get(kinds.CLAIM, name))
        }
        own = [mount for mount in MOUNTS if not getattr(settings.claims, mount)]
        self._check_own_claims(own)
        self.sizes = {mount: self._size(mount) for mount in own if mount in self.claims}
        self._check_checkpoints()

    def _check_own_claims(self, mounts: list[str]) -> None:
        wanted = self.layout.config.kubernetes.storage_class
        for mount in set(mounts) & self.claims.keys():
            has = self.claims[mount]["spec"].get("storageClassName")
            if wanted and has != wanted:
                self.findings.add(
                    "kubernetes.storageClass",
                    wanted,
                    f"claim {self.layout.claims[mount]} exists with class {has}, and holds data",
                    f"set it back, or name a claim of the new class in kubernetes.claims.{mount}.",
                )
        if set(mounts) <= self.claims.keys() or (classes := self._find(kinds.STORAGE_CLASS)) is None:
            return
        by_name = {one["metadata"]["name"]: one for one in classes}
        defaults = (
            name
            for name, one in by_name.items()
            if one["metadata"].get("annotations", {}).get(DEFAULT_CLASS) == "true"
        )
        name = wanted or next(defaults, None)
        shared = self.layout.config.volumes.access_mode == "ReadWriteMany"
        if name not in by_name:
            missing = f"no storage class {wanted}" if wanted else "no default storage class"
            self.findings.warn(
                f"The cluster has {missing}, so the claims bind only to volumes made by hand. "
                f"Set kubernetes.storageClass to one of: {', '.join(by_name) or '(none yet)'}."
            )
        elif shared and by_name[name]["provisioner"] in SINGLE_NODE_STORES:
            self.findings.add(
                "kubernetes.storageClass",
                wanted,
                f"class {name} cannot share a volume between nodes",
                "name one that can, such as EFS; or, on one node, set volumes.accessMode to ReadWriteOnce.",
            )

    def _check_checkpoints(self) -> None:
        names = self.layout.claims
        volume_name = self.claims.get("checkpoints", {}).get("spec", {}).get("volumeName")
        volume = (self._get(kinds.VOLUME, volume_name) if volume_name else None) or {}
        if (
            names["checkpoints"] == names.get("s3")
            or volume.get("spec", {}).get("csi", {}).get("driver") in OBJECT_STORES
        ):
            self.findings.add(
                "kubernetes.claims.checkpoints",
                names["checkpoints"],
                "a bucket mount, which cannot append to or rename files",
                "name a claim on a file system such as EFS, and mount the bucket as kubernetes.claims.s3.",
            )

    def _size(self, mount: str) -> int:
        """A claim that exists never shrinks, and grows only if it can."""
        claim, volumes = self.claims[mount], self.layout.config.volumes
        wanted: int = getattr(volumes, mount)
        has = -(-int(parse_quantity(claim["spec"]["resources"]["requests"]["storage"])) // MIB)
        if wanted == has or mount not in volumes.model_fields_set:
            return has
        if wanted > has and self._can_grow(claim):
            return wanted
        self.findings.warn(
            f"volumes.{mount}: claim {claim['metadata']['name']} stays at {show_mebibytes(has)}. A claim "
            "never shrinks, and grows only once it is bound, on a class that allows expansion."
        )
        return has

    def _can_grow(self, claim: Json) -> bool:
        class_name = claim["spec"].get("storageClassName")
        storage_class = self._get(kinds.STORAGE_CLASS, class_name) if class_name else None
        return claim["status"].get("phase") == "Bound" and bool(
            (storage_class or {}).get("allowVolumeExpansion")
        )

    def check_runs(self, launches: Iterable[tuple[RunRequest, RunSpec]]) -> None:
        for request, spec in launches:
            pod = pod_of(spec)
            modes = {mount: [self.layout.config.volumes.access_mode] for mount in MOUNTS}
            modes |= {mount: claim["spec"]["accessModes"] for mount, claim in self.claims.items()}
            single = [
                pod.claims[mount]
                for mount in modes
                if not any(mode.endswith("Many") for mode in modes[mount])
            ]
            if spec.nodes > 1 and single:
                what = f"claim {single[0]} can be mounted on one node only"
                self.findings.add(
                    request.key("nodes"), spec.nodes, what, "use ReadWriteMany claims, or one node."
                )
            selector = ",".join(f"{key}={value}" for key, value in pod.node_selector.items())
            if (
                selector
                and not pod.pool
                and not self.layout.karpenter
                and self._find(kinds.NODE, selector) == []
            ):
                self.findings.warn(
                    f"No node has the labels of profile {spec.profile} now, so {spec.name} waits for one. "
                    f"To mark a node: kubectl label node NODE {selector.replace(',', ' ')}"
                )
