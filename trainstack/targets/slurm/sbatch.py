"""Renders a run's sbatch options and script. Pure.

The options are arguments and not #SBATCH lines, so that sbatch parses no user's text.
"""

import math
import re
import shlex
from pathlib import Path

from ...config.slurm import SlurmJob
from ...model.spec import RunSpec
from ...runner import RUNNER_SHARE
from ...runner.folder import RunFolder

ALWAYS = ("--open-mode=append", "--export=ALL")
EARLY = 120  # Slurm may signal a minute early, and a job takes a moment to start


def seconds_of(limit: str | None) -> int | None:
    """From [days-][hours:]minutes:seconds. None for "infinite"."""
    match = re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", limit or "")
    return (
        sum(int(part or 0) * size for part, size in zip(match.groups(), (86400, 3600, 60, 1), strict=True))
        if match
        else None
    )


def shortest_stay(grace: int) -> int:
    return grace + RUNNER_SHARE + EARLY


def options_for(spec: RunSpec, wanted: SlurmJob, partition_limit: int | None) -> tuple[str, ...]:
    stay = wanted.time
    if stay is None and spec.time_limit:
        needed = spec.time_limit + shortest_stay(spec.grace)
        stay = min(needed, partition_limit or needed)
    values = {
        "nodes": spec.nodes,
        "ntasks-per-node": 1,
        "cpus-per-task": math.ceil(spec.cpu),
        "mem": f"{spec.memory}M",
        "gres": spec.gpus and ":".join(filter(None, ("gpu", wanted.gpu_type, str(spec.gpus)))),
        "time": stay and math.ceil(stay / 60),
        "signal": f"B:USR1@{min(65535, spec.grace + RUNNER_SHARE)}",
        **wanted.model_dump(include={"partition", "nodelist", "account", "qos", "constraint"}),
    }
    flags = [f"--{name}={value}" for name, value in values.items() if value]
    own = (
        f"--{name}" if value.lower() == "true" else f"--{name}={value}"
        for name, value in wanted.options.items()
    )
    return (*flags, *["--exclusive"] * bool(wanted.exclusive), "--requeue", *own)


def command(spec: RunSpec, folder: RunFolder) -> list[str]:
    assert spec.slurm
    log = folder.runner_log.relative_to(folder.path)  # sbatch would expand a % in the folder's path
    where = [f"--job-name={spec.name}", f"--chdir={folder.path}", f"--output={log}", f"--error={log}"]
    return [*where, *ALWAYS, *spec.slurm.options]


def script(spec: RunSpec, folder: RunFolder) -> str:
    assert spec.slurm
    words = [spec.slurm.python, "-I", str(folder.runner), "sbatch", str(folder.path)]
    return f"#!/bin/sh\nexec {shlex.join(words)}\n"


def folder_of(home: str, name: str) -> RunFolder:
    return RunFolder(Path(home) / "runs" / name)
