"""The runner's command line.

| `local FOLDER RANK`, `slurm FOLDER RANK`, `pod`, `batch NAME` | one node's part in an attempt |
| `exec`, one of those, and a command | that command, beside the script |
| `supervise FOLDER LOCK_FD`, `sbatch FOLDER` | starts the nodes, on `local` and on Slurm |
| `enter FOLDER JOB RANK COMMAND...` | `exec`, from a Slurm login node |
| `task FOLDER` | `sbatch`, for the trial that a Slurm array's index picks |
| `feed PARALLEL local FOLDER LOCK_FD`, `feed PARALLEL pod SWEEP`, `feed PARALLEL batch` | see feeder |
| `packages` | builds and activates the Python environment; see packages |
| `ray COMMAND...`, `errand`, `login` | see ray_node, errand and login |

Each mode imports only what it needs, since a run waits for that and keeps it in memory.
"""

from __future__ import annotations

import json
import os
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from . import EXIT_BUSY, EXIT_RESTART
from .files import Json
from .folder import RunFolder

if TYPE_CHECKING:
    from .host import Host


def _stored_spec(folder: RunFolder) -> Json:
    spec: Json = json.loads(folder.record.read_bytes())["spec"]
    return spec


def _find_host(words: list[str]) -> tuple[Json, Host]:
    """Takes its arguments off the front of `words`."""
    kind = words.pop(0)
    if kind == "batch":
        from .batch import BatchJob, fetch_spec

        spec = fetch_spec(words.pop(0))
        return spec, BatchJob(spec)
    if kind == "pod":
        from .pod import BOOTSTRAP, Pod

        spec = json.loads((BOOTSTRAP / "spec.json").read_bytes())
        return spec, Pod(spec)
    folder = RunFolder(Path(words.pop(0)))
    spec = _stored_spec(folder)
    rank = words.pop(0)
    if kind == "slurm":
        from .slurm import slurm_host

        return spec, slurm_host(folder, spec, None if rank == "-" else int(rank))
    from .host import local_host

    return spec, local_host(folder, spec, int(rank))


def _run_ray_pod(spec: Json) -> int:
    """The pod stays through the attempts, and the first to see the end frees all the machines."""
    from .node import Node
    from .pod import Pod

    while True:
        node = Node(spec, pod := Pod(spec))
        code = node.run()
        if node.signalled or code == EXIT_BUSY:
            return code
        if code != EXIT_RESTART:
            pod.delete_job()
            return code


def _feed(parallel: str, kind: str, *words: str) -> int:
    from . import batch_trials, feeder, local_start, pod_trials

    signal.signal(
        signal.SIGTERM, lambda *_: sys.exit(143)
    )  # as a container's first process, it would ignore it
    if kind == "local":
        return feeder.feed(local_start.LocalTrials(Path(words[0])), int(parallel))
    if kind == "pod":
        return feeder.feed(pod_trials.PodTrials(words[0]), int(parallel))
    return feeder.feed(batch_trials.BatchTrials(), int(parallel))


def _run_slurm_step(mode: str, path: Path, words: list[str]) -> int:
    from . import slurm

    if mode == "task":
        slurm.become_trial(path)
    folder = RunFolder(path)
    if mode == "enter":
        slurm.enter(folder, _stored_spec(folder), words[0], words[1], words[2:])
    return slurm.run_batch_step(folder, _stored_spec(folder))


def main() -> int:
    mode, *words = sys.argv[1:]
    if mode == "feed":
        return _feed(*words)
    if mode in ("task", "sbatch", "enter"):
        return _run_slurm_step(mode, Path(words[0]), words[1:])
    if mode == "ray":
        from .ray_node import run_node

        return run_node(words)
    if mode == "errand":
        from .errand import run_errand

        return run_errand()
    if mode == "login":
        from .login import answer

        return answer()
    if mode == "packages":
        from .packages.provide import provide
        from .packages.request import VARIABLE

        return provide(json.loads(os.environ[VARIABLE]))
    if mode == "exec":
        from .visit import visit

        return visit(*_find_host(words), words)
    if mode == "supervise":
        from .supervisor import supervise

        folder = RunFolder(Path(words[0]))
        supervise(folder, _stored_spec(folder), lock=int(words[1]))
        return 0
    from .node import Node

    spec, host = _find_host([mode, *words])
    if mode == "slurm":  # without cgroups, Slurm loses track of a process whose parent has died
        from .processes import guard

        guard(spec["grace"])
    return _run_ray_pod(spec) if (mode, spec["framework"]) == ("pod", "ray") else Node(spec, host).run()
