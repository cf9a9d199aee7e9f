"""What a target has to run on."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Pool:
    """A node pool, or a queue."""

    name: str
    kind: str
    profile: str = ""
    machines: int | None = None
    gpus: int = 0  # rented by a pool, or admitted by a queue
    gpu_limit: int | None = None
    waiting: int | None = None


@dataclass(frozen=True)
class Node:
    name: str
    state: str
    instance_type: str = ""
    pool: str = ""
    gpus: int = 0
    gpus_in_use: int | None = 0
    price_per_hour: float | None = None
    runs: tuple[str, ...] = ()


@dataclass(frozen=True)
class Capacity:
    pools: list[Pool] = field(default_factory=list)
    machines: list[Node] = field(default_factory=list)
    note: str = ""
