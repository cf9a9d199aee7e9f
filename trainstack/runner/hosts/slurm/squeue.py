"""Slurm's commands, and which of its jobs are which run's."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from typing import NamedTuple

from ...files import Json

ENDED = (
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
)
NAMES_PER_CALL = 500
OUTAGE = re.compile("Unable to contact slurm controller|Socket timed out|Zero Bytes were transmitted")


class SlurmError(Exception):
    pass


def slurm(*command: str, script: str = "") -> str:
    """Run a Slurm command, without the user's defaults, which would filter or reshape what it prints."""
    env = {
        key: value
        for key, value in os.environ.items()
        if not key.startswith(("SQUEUE_", "SCANCEL_", "SINFO_"))
    }
    if not shutil.which(command[0]):
        raise SlurmError(f"{command[0]} is not on PATH there. Set slurm.host to a login node")
    done = subprocess.run(command, input=script, capture_output=True, text=True, env=env)
    if done.returncode:
        raise SlurmError(done.stderr.strip())
    return done.stdout


def rows(*command: str, fields: dict[str, str]) -> list[Json]:
    lines = slurm(*command, "--noheader", "--format=" + "|".join(fields.values())).splitlines()
    return [dict(zip(fields, line.split("|", len(fields) - 1))) for line in lines]


class JobKey(NamedTuple):
    """What identifies a run's job. An id alone proves nothing, as Slurm gives them out again."""

    name: str
    folder: str
    task: str = "N/A"  # its index, in an array


def setting(name: str) -> str:
    lines = (line.partition("=") for line in slurm("scontrol", "show", "config").splitlines())
    return next(value.strip() for key, _, value in lines if key.strip() == name)


def find_jobs(keys: Mapping[str, JobKey]) -> dict[str, list[Json]]:
    """For each run, the jobs that Slurm remembers."""
    found: dict[JobKey, list[Json]] = {}
    names = sorted({key.name for key in keys.values()})
    fields = {"id": "%i", "state": "%T", "name": "%j", "index": "%K", "reason": "%r", "folder": "%Z"}
    for start in range(0, len(names), NAMES_PER_CALL):
        wanted = "--name=" + ",".join(names[start : start + NAMES_PER_CALL])
        for job in rows("squeue", "--all", "--array", "--states=all", wanted, fields=fields):
            found.setdefault(JobKey(job["name"], job["folder"], job["index"]), []).append(job)
    return {run: found.get(key, []) for run, key in keys.items()}


def live(jobs: list[Json]) -> list[Json]:
    return [job for job in jobs if job["state"] not in ENDED]


def sbatch(options: list[str], script: str) -> str:
    return slurm("sbatch", "--parsable", *options, script=script).strip().splitlines()[-1].partition(";")[0]
