"""What a profile file may hold. Both generations of the Hydra launcher's keys are among them."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict

from ..config.fields import (
    AS_LIST,
    Cores,
    Dollars,
    Image,
    Lower,
    Mebibytes,
    RepoPath,
    Text,
    Variable,
    shaped,
    whole,
)

NAME = r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?"
LabelKey = Annotated[
    str, shaped(rf"([a-z0-9.-]+/)?{NAME}", "a label's key", "write it like example.com/tier.")
]
LabelValue = Annotated[str, shaped(NAME, "a label's value", "use up to 63 letters, digits, dots and dashes.")]
Gpus = Annotated[int, whole(0, 64)]

# Other spellings of our keys. Where a file has several of one key, the earlier here wins.
SYNONYMS = {
    "instance_type": "instance_types",
    "cpu_allocatable": "cpu_request",
    "cpu_limit": "cpu_request",
    "memory_allocatable": "memory_request",
    "memory_limit": "memory_request",
    "gpu_limit": "gpu_request",
    "extra_trainer_env": "env",
    "nodepool": "nodetier",
}
IGNORED = ("multi_gpu_env", "gpu_memory")
HYDRA_SCRIPT = "train/act/train.sh"


class ProfileFile(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    description: Text = ""
    instance_types: Annotated[tuple[Lower, ...], AS_LIST] = ()
    vcpus: Cores | None = None
    memory: Mebibytes | None = None
    gpu_model: Text = ""
    cpu_request: Cores | None = None
    memory_request: Mebibytes | None = None
    gpu_request: Gpus | None = None
    shared_memory_size: Mebibytes | None = None
    image: Image | None = None
    env: dict[Variable, Text] = {}
    device_configs: dict[RepoPath, RepoPath] = {}
    train_act_device_config: RepoPath | None = None
    nodetier: LabelValue | None = None
    node_selector: dict[LabelKey, LabelValue] = {}
    price_per_hour: Dollars | None = None
    disk_size: Mebibytes = 200 << 10
    max_gpus: Annotated[int, whole(1, 100_000)] = 32
    max_cpus: Annotated[int, whole(1, 1_000_000)] = 100
