"""What the `slurm` target does on the login node. A request comes as JSON, and its answer goes so."""

from __future__ import annotations

import base64
import contextlib
import fcntl
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from . import files
from .files import Json
from .folder import RunFolder

LIVE = ("queued", "starting", "running")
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


class SlurmError(Exception):
    pass


def slurm(*command: str, script: str = "") -> str:
    """Without the user's defaults for these commands, which would filter or reshape what they print."""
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


def _rows(*command: str, fields: dict[str, str]) -> list[Json]:
    lines = slurm(*command, "--noheader", "--format=" + "|".join(fields.values())).splitlines()
    return [dict(zip(fields, line.split("|", len(fields) - 1))) for line in lines]


class Login:
    def __init__(self, home: str) -> None:
        self.home = Path(home).expanduser().absolute()

    def _folder(self, name: str) -> RunFolder:
        return RunFolder(self.home / "runs" / name)

    def _jobs(self, names: list[str]) -> dict[str, list[Json]]:
        """A job is a run's by its name and its folder. An id alone proves nothing, as Slurm reuses them."""
        found: dict[str, list[Json]] = {name: [] for name in names}
        fields = {"id": "%i", "state": "%T", "name": "%j", "reason": "%r", "folder": "%Z"}
        for start in range(0, len(names), NAMES_PER_CALL):
            wanted = "--name=" + ",".join(names[start : start + NAMES_PER_CALL])
            for job in _rows("squeue", "--all", "--states=all", wanted, fields=fields):
                if job["name"] in found and job["folder"] == str(self._folder(job["name"]).path):
                    found[job["name"]].append(job)
        return found

    def _live_jobs(self, name: str) -> list[Json]:
        return [job for job in self._jobs([name])[name] if job["state"] not in ENDED]

    def _stored(self, name: str) -> Json:
        folder = self._folder(name)
        try:
            record = files.read(folder.record)
        except ValueError:
            return {"name": name, "record": {}}
        return {"name": name, "record": record, "released": record is not None and folder.released.exists()}

    def _details(self, run: Json, jobs: list[Json]) -> Json:
        """The folder is read after the queue, since a runner writes it before its job ends."""
        folder = self._folder(run["name"])
        submitted = files.read(folder.job) or {}
        ours = [job for job in jobs if job["state"] not in ENDED] or [
            job for job in jobs if job["id"] == submitted.get("id")
        ]
        details = {
            "job": ours[0] if ours else None,
            "submitted": bool(submitted),
            "cancel": folder.cancel_reason(),
        }
        if folder.runner_log.exists() and not (ours and ours[0]["state"] not in ENDED):
            details["said"] = folder.runner_log.read_text(errors="replace").strip()[-400:]
        last = folder.attempts()[-1:]
        stored = self._stored(run["name"])
        return {
            **stored,
            **details,
            "progress": folder.progress(),
            "last_seen": last[0].last_seen() if last else None,
        }

    def runs(self, name: str | None = None, scope: str | None = None) -> list[Json]:
        names = (
            [name] if name else [one for one in files.names(self.home / "runs") if not one.startswith(".")]
        )
        stored = (self._stored(one) for one in names if self._folder(one).path.is_dir())
        runs = [run for run in stored if run["record"] is not None]
        runs = [run for run in runs if scope in (None, run["record"].get("spec", {}).get("scope"))]
        jobs = self._jobs([run["name"] for run in runs if run["record"].get("state") in LIVE])
        return [self._details(run, jobs[run["name"]]) if run["name"] in jobs else run for run in runs]

    def resolve(self) -> tuple[str, str]:
        """The folder's full path, and the cluster's name."""
        settings = (line.partition("=") for line in slurm("scontrol", "show", "config").splitlines())
        return str(self.home), next(
            value.strip() for key, _, value in settings if key.strip() == "ClusterName"
        )

    def time_limit(self, partition: str | None) -> str | None:
        limits = _rows("sinfo", "--all", fields={"name": "%P", "limit": "%l"})
        ours = [
            one["limit"]
            for one in limits
            if one["name"].rstrip("*") == partition or (not partition and "*" in one["name"])
        ]
        return ours[0] if ours else None

    def refusal(self, options: list[str]) -> str | None:
        try:
            slurm("sbatch", "--test-only", *options, script="#!/bin/sh\n")
        except SlurmError as error:
            return str(error)
        return None

    def create(self, spec: Json, runner: str, secrets: Json) -> None:
        """The folder appears whole or not at all."""
        folder = self._folder(spec["name"])
        (self.home / "data").mkdir(parents=True, exist_ok=True)
        draft = RunFolder(files.scratch_name(folder.path))
        draft.create(spec)
        draft.runner.write_bytes(base64.b64decode(runner))
        draft.private.mkdir(mode=0o700)
        if secrets:
            files.write(draft.secrets, secrets)
        try:
            draft.path.rename(folder.path)
        except OSError:
            shutil.rmtree(draft.path)
            if not folder.record.exists():
                raise

    def submit(self, name: str, options: list[str], script: str) -> None:
        """A job whose id was never written down is adopted."""
        folder = self._folder(name)
        with folder.lock.open("a") as lock:
            with contextlib.suppress(OSError):  # some cluster file systems have no locks
                fcntl.flock(lock, fcntl.LOCK_EX)
            live = self._live_jobs(name)
            if folder.job.exists() or (folder.attempts() and not live):
                return
            job = live[0]["id"] if live else slurm("sbatch", "--parsable", *options, script=script).strip()
            files.write(folder.job, {"id": job.splitlines()[-1].partition(";")[0]})

    def cancel(self, name: str, reason: str, release: bool) -> None:
        """The runners hear first, so the script gets its whole grace, whatever Slurm's KillWait is."""
        folder = self._folder(name)
        record = files.read(folder.record)
        live = record is not None and folder.progress()["state"] in LIVE
        if live and not folder.cancel_request.exists():
            request = files.scratch_name(folder.cancel_request)
            request.write_text(reason)
            request.replace(folder.cancel_request)
        patience = time.monotonic() + (record["spec"]["grace"] + 10 if record else 0)
        while jobs := self._live_jobs(name):
            if time.monotonic() > patience + 300:
                raise SlurmError(f"job {jobs[0]['id']} is still {jobs[0]['state']}. Try again")
            for job in jobs:
                if job["state"] != "COMPLETING" and (
                    job["state"] != "RUNNING" or time.monotonic() > patience
                ):
                    slurm("scancel", f"--name={name}", job["id"])
            time.sleep(0.5)
        if live:
            folder.end("cancelled", folder.cancel_reason() or reason)
        if record:
            with contextlib.suppress(FileNotFoundError):
                folder.secrets.unlink()
            if release:
                folder.released.touch()

    def end(self, name: str, state: str, reason: str) -> None:
        self._folder(name).end(state, reason)

    def job_id(self, name: str) -> str | None:
        return next((job["id"] for job in self._live_jobs(name)), None)

    def capacity(self) -> Json:
        fields = {"name": "%N", "partition": "%P", "state": "%T", "gres": "%G"}
        jobs = _rows("squeue", fields={"state": "%T", "partition": "%P", "nodes": "%N", "name": "%j"})
        for job in jobs:
            job["nodes"] = (
                slurm("scontrol", "show", "hostnames", job["nodes"]).split()
                if "[" in job["nodes"] and self._folder(job["name"][:63]).record.exists()
                else job["nodes"].split(",")
            )
        used = slurm("sinfo", "--noheader", "--Node", "--Format=NodeHost:200,GresUsed:200").splitlines()
        return {
            "nodes": _rows("sinfo", "--Node", fields=fields),
            "jobs": jobs,
            "used": dict(line.split()[:2] for line in used),
        }


def answer() -> int:
    request = json.load(sys.stdin)
    reply: dict[str, Any]
    try:
        reply = {"result": getattr(Login(request["home"]), request["verb"])(**request["arguments"])}
    except (SlurmError, OSError) as error:
        reply = {"error": str(error)}
    json.dump(reply, sys.stdout)
    return 0
