"""A run as it is submitted and stored, and what a target says about it."""

from typing import Any, Literal

from msgspec import field

from .identity import digest
from .runner import LIVE
from .stored import Stored

State = Literal["queued", "starting", "running", "succeeded", "failed", "cancelled", "timed-out", "lost"]
FAILED = ("failed", "timed-out", "lost")
STACK_TAG = "trainstack:stack"


class AwsPlace(Stored, frozen=True):
    """A platform in an AWS account, and the names of what it has there. Stored data depends on them."""

    account: str
    region: str
    name: str
    profile: str = ""
    partition: str = "aws"

    @property
    def prefix(self) -> str:
        return f"trainstack-{self.name}"

    @property
    def path(self) -> str:
        return f"/trainstack/{self.name}"

    @property
    def bucket(self) -> str:
        return f"{self.prefix}-{digest(self.account, self.region, length=12)}"

    @property
    def tags(self) -> dict[str, str]:
        return {STACK_TAG: self.name}

    @property
    def cluster_arn(self) -> str:
        return self.arn("eks", f"cluster/{self.prefix}")

    @property
    def context(self) -> str:
        """As the AWS CLI would name it."""
        return self.cluster_arn

    def named(self, own: str) -> str:
        """No platform's name has an underscore, so `named("*")` matches no other platform's things."""
        return f"{self.prefix}_{own}"

    def role(self, purpose: str) -> str:
        return self.named(f"{self.region}_{purpose}")

    def role_arn(self, purpose: str) -> str:
        return self.arn("iam", f"role/{self.role(purpose)}")

    def arn(self, service: str, resource: str) -> str:
        return f"arn:{self.partition}:{service}:{self.region * (service != 'iam')}:{self.account}:{resource}"


class GcpPlace(Stored, frozen=True):
    """A platform in a Google Cloud project, and the names of what it has there."""

    project: str
    region: str
    name: str

    @property
    def prefix(self) -> str:
        return f"trainstack-{self.name}"

    @property
    def bucket(self) -> str:
        return f"{self.prefix}-{digest(self.project, self.region, length=12)}"

    @property
    def labels(self) -> dict[str, str]:
        return {"trainstack-stack": self.name}

    @property
    def context(self) -> str:
        """As gcloud would name it."""
        return f"gke_{self.project}_{self.region}_{self.prefix}"


class Location(Stored, frozen=True, omit_defaults=True):
    """Where a stack's runs are. It holds no credentials."""

    target: Literal["local", "kubernetes", "batch", "slurm"]
    home: str = ""
    context: str = ""  # on Slurm, the login node
    python: str = ""  # on Slurm, the login node's
    namespace: str = ""
    cluster: str = ""  # the UID of kube-system, where it may be read; or Slurm's ClusterName
    aws: AwsPlace | None = None
    gcp: GcpPlace | None = None

    @property
    def cloud(self) -> AwsPlace | GcpPlace | None:
        return self.aws or self.gcp

    def same_place(self, other: "Location") -> bool:
        known = self.cluster and other.cluster
        same_cluster = self.cluster == other.cluster if known else self.context == other.context
        mine, theirs = ((one.target, one.home, one.namespace) for one in (self, other))
        return same_cluster and mine == theirs

    def within(self, namespace: str) -> "Location":
        return self.replace(namespace=namespace)

    def __str__(self) -> str:
        if self.aws and self.target == "batch":
            return f"Batch platform {self.aws.name} in {self.aws.region}"
        if self.target == "slurm":
            return f"{self.context}:{self.home}" if self.context else self.home
        return self.home if self.target == "local" else f"namespace {self.namespace} of {self.context}"


class CodeSpec(Stored, frozen=True):
    url: str
    ref: str | None
    commit: str | None
    snapshot: bool  # a folder as it stood, not a checkout
    modified: bool  # the snapshot differs from the commit
    digest: str
    size: int

    def __str__(self) -> str:
        if self.commit is None:
            return self.url
        branch = f"{self.ref}, " if self.ref and not self.commit.startswith(self.ref) else ""
        return f"{self.url} ({branch}{self.commit[:10]}{' with uncommitted work' if self.modified else ''})"


class Placement(Stored, frozen=True):
    """What a run uses of a platform."""

    namespace: str
    platform: str  # the scope of the stack that provides it
    needs: tuple[str, ...]  # what the platform owns and may not remove under this run


class JobSpec(Placement, frozen=True):
    """On Batch."""

    queue: str
    vcpus: int
    neurons: int
    secrets: tuple[str, ...]  # the scopes of the stacks whose secrets it gets


class PodSpec(Placement, frozen=True):
    """On Kubernetes."""

    claims: dict[str, str]  # by mount: data, checkpoints, cache, s3
    service_account: str
    secrets: tuple[str, ...]
    own_secrets: tuple[str, ...]  # the platform's and the stack's, which need not exist
    image_pull_secrets: tuple[str, ...]
    helper_image: str
    pool: str | None
    node_selector: dict[str, str]
    one_zone: bool
    queue: str | None
    priority_class: str | None
    annotations: dict[str, str]  # that the cluster needs on pods
    efa: int  # interfaces
    copies: bool  # its record and metrics are copied to /s3


class SlurmSpec(Stored, frozen=True):
    options: tuple[str, ...]  # for sbatch
    cpus: int
    python: str
    container: str | None


class TrialSpec(Stored, frozen=True):
    sweep: str
    axes: dict[str, str]


class RunSpec(Stored, frozen=True):
    name: str
    id: str
    owner: str
    stack: str
    scope: str  # the stack that holds it, through renames and new logins
    fingerprint: str
    target: str
    profile: str
    profile_digest: str
    code: CodeSpec | None
    script: str | None
    command: str | None
    setup: str | None
    config: str | None
    device_config: str | None
    framework: str
    nodes: int
    gpus: int
    cpu: float
    memory: int  # MiB
    shm: int  # MiB
    image: str
    env: dict[str, str]
    spot: bool
    retries: int
    grace: int
    time_limit: int | None  # seconds over all attempts
    limited_by: str | None
    price_per_hour: float | None  # for all nodes
    resume_from: str | None
    idle_limit: int | None  # seconds; only a `trainstack shell` has one
    pod: PodSpec | None = None
    job: JobSpec | None = None
    slurm: SlurmSpec | None = None
    ray: str | None = None
    trial: TrialSpec | None = None
    instance_types: tuple[str, ...] = ()  # those that could hold it

    @property
    def placement(self) -> Placement | None:
        return self.pod or self.job

    @property
    def sweep(self) -> str | None:
        return self.trial.sweep if self.trial else None

    @property
    def commit(self) -> str | None:
        return self.code.commit if self.code else None


class Status(Stored, frozen=True):
    spec: RunSpec
    state: State
    created: float
    checkpoint_dir: str
    reason: str = ""
    cause: str = ""  # a fixed word for the reason; see trainstack.cli.advice
    last_lines: tuple[str, ...] = ()
    exit_code: int | None = None
    ended: float | None = None
    attempts: tuple[dict[str, Any], ...] = ()
    loads: tuple[dict[str, Any], ...] = ()  # of a running Ray run's nodes
    metrics: dict[str, Any] = field(default_factory=dict)
    submitted: bool = True  # false between an interrupted `up` and its repeat
    released: bool = False  # its stack has let go of it

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def live(self) -> bool:
        return self.state in LIVE
