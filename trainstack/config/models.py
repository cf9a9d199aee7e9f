"""Every config key, its type and its default."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from .fields import (
    AS_LIST,
    Boolean,
    Cores,
    Dollars,
    Image,
    Label,
    Line,
    Lower,
    Mebibytes,
    ObjectName,
    RepoPath,
    Seconds,
    Text,
    Variable,
    Word,
    one_of,
    shaped,
    whole,
)

Addon = Annotated[Literal["trainer", "karpenter", "nvidia"], one_of("trainer", "karpenter", "nvidia")]
RunId = Annotated[
    str,
    shaped(r"(?!run$)[A-Za-z0-9][\w-]{0,62}", "a run's id", "use letters, digits, - and _, but not `run`."),
]
NodeClass = Annotated[
    str, shaped(r"([a-z0-9.-]+/\w+/)?[a-z0-9.-]+", "a node class", "give NAME, or GROUP/KIND/NAME.")
]


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", alias_generator=to_camel, populate_by_name=True, defer_build=True
    )


class RunConfig(Section):
    """`run.*`, `runs.<id>.*` and `defaults.*`."""

    repo: Line | None = None
    ref: Word | None = None
    script: RepoPath | None = None
    command: Text | None = None
    config: RepoPath | None = None
    device_config: RepoPath | None = None
    setup: Text | None = None
    framework: Annotated[Literal["script", "torch"], one_of("script", "torch", later=("ray",))] = "script"
    profile: Lower = "cpu"
    nodes: Annotated[int, whole(1, 256)] = 1
    gpus: Annotated[int, whole(0, 64)] | None = None
    cpu: Cores | None = None
    memory: Mebibytes | None = None
    shm: Mebibytes | None = None
    image: Image | None = None
    env: dict[Variable, Text] = {}
    timeout: Seconds | None = None
    budget: Dollars | None = None
    grace: Seconds | None = None
    spot: Boolean = False
    retries: Annotated[int, whole(0, 100)] = 0
    name: Line | None = None
    attempt: Annotated[int, whole(0, 10**15 - 1)] = 1
    replace: Annotated[tuple[Lower, ...], AS_LIST] = ()

    def identity(self) -> dict[str, object]:
        """The values that make this run what it is. The defaults above can therefore never change."""
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True, exclude={"replace"})


class Claims(Section):
    """Existing claims, to use instead of the stack's own."""

    data: ObjectName | None = None
    checkpoints: ObjectName | None = None
    cache: ObjectName | None = None
    s3: ObjectName | None = Field(None, alias="s3")


class KubernetesConfig(Section):
    context: Line | None = None
    namespace: Label = "trainstack"
    cluster: Annotated[Literal["existing"], one_of("existing", later=("eks", "gke"))] = "existing"
    storage_class: ObjectName | None = None
    install: Annotated[tuple[Addon, ...], AS_LIST] = ()
    claims: Claims = Field(default_factory=Claims)
    service_account: ObjectName | None = None
    secrets: Annotated[tuple[ObjectName, ...], AS_LIST] = ()
    image_pull_secrets: Annotated[tuple[ObjectName, ...], AS_LIST] = ()
    helper_image: Image = "python:3.12.11-slim-bookworm"
    cluster_name: Word | None = None
    node_role: Word | None = None
    node_class: NodeClass | None = None
    ami_alias: Word = "al2023@v20260724"
    interruption_queue: Word | None = None


class S3Config(Section):
    bucket: (
        Annotated[
            str,
            shaped(
                r"[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]", "a bucket's name", "give the name alone, without s3://."
            ),
        ]
        | None
    ) = None
    region: Label | None = None
    prefix: Annotated[str, shaped(r"[\w./=-]+", "a key prefix", "write it like datasets/2026/.")] | None = (
        None
    )


class VolumesConfig(Section):
    data: Mebibytes = 100 << 10
    checkpoints: Mebibytes = 100 << 10
    cache: Mebibytes = 50 << 10
    access_mode: Annotated[
        Literal["ReadWriteMany", "ReadWriteOnce"], one_of("ReadWriteMany", "ReadWriteOnce")
    ] = "ReadWriteMany"
    s3: S3Config = Field(default_factory=S3Config, alias="s3")


class StackConfig(Section):
    target: Annotated[
        Literal["local", "kubernetes"], one_of("local", "kubernetes", later=("batch", "slurm"))
    ] = "local"
    role: Annotated[Literal["solo"], one_of("solo", later=("platform", "run"))] = "solo"
    owner: Line | None = None
    profiles: Annotated[tuple[Lower, ...], AS_LIST] = ()
    secrets: dict[Variable, Text] = Field(default={}, repr=False)
    kubernetes: KubernetesConfig = Field(default_factory=KubernetesConfig)
    volumes: VolumesConfig = Field(default_factory=VolumesConfig)
    run: RunConfig = Field(default_factory=RunConfig)
    runs: dict[RunId, RunConfig] = {}
    defaults: RunConfig = Field(default_factory=RunConfig)
