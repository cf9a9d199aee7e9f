"""Why a script failed, from what only its own node can see."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path

from . import logs
from .files import Json

SEARCHED_LINES = 200  # torchrun prints a long report after the worker's own error
KEPT_LINES = 10
KEPT_WIDTH = 200
OOM_COUNTERS = (Path("/sys/fs/cgroup/memory.events"), Path("/sys/fs/cgroup/memory/memory.oom_control"))
SIGNS = {
    "ray-failed": r"^trainstack: Ray failed",
    "cuda-out-of-memory": r"CUDA (error: )?out of memory|CUDA_ERROR_OUT_OF_MEMORY|CUBLAS_STATUS_ALLOC_FAILED"
    r"|OOM when allocating tensor|RESOURCE_EXHAUSTED: Out of memory",
    "shared-memory": r"(insufficient|out of) shared memory"
    r"|unable to (write to file </torch_|allocate shared mem)"
    r"|Error while creating shared memory segment|/dev/shm.*No space left|No space left.*/dev/shm",
    "out-of-memory": r"^MemoryError|DefaultCPUAllocator: can't allocate memory|std::bad_alloc",
    "disk-full": r"No space left on device|Disk quota exceeded",
}
PHRASES = {
    "ray-failed": "Ray failed",
    "cuda-out-of-memory": "a GPU ran out of memory",
    "shared-memory": "shared memory ran out",
    "out-of-memory": "it ran out of memory",
    "disk-full": "a disk was full",
}


def oom_kills() -> int:
    """How many processes the kernel has ended in this container for lack of memory."""
    for path in OOM_COUNTERS:
        with contextlib.suppress(OSError):
            match = re.search(r"(?m)^oom_kill (\d+)", path.read_text())
            return int(match[1]) if match else 0
    return 0


def last_lines(folder: Path, rank: int, since: int) -> list[str]:
    """A progress bar's line counts as it was last drawn."""
    try:
        end = logs.size(folder, rank)
        data = logs.read(folder, rank, max(since, end - (1 << 16)))[1]
    except OSError:
        return []
    lines = (line.rstrip().rpartition("\r")[2] for line in data.decode(errors="replace").split("\n"))
    return [re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", line) for line in lines if line][-SEARCHED_LINES:]


def explain(failure: Json, lines: list[str], known: str | None) -> Json:
    """`known` is a cause that the runner saw for itself."""
    signs = (cause for cause, sign in SIGNS.items() if any(re.search(sign, line[-1000:]) for line in lines))
    cause = known or next(signs, "script-failed")
    reason = f"{PHRASES[cause]}, and {failure['reason']}" if cause in PHRASES else failure["reason"]
    kept = [line[:KEPT_WIDTH] for line in lines[-KEPT_LINES:]]
    return {**failure, "cause": cause, "reason": reason, "last_lines": kept}
