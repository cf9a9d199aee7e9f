"""What the `slurm` target does on the login node. A request comes as JSON, and its answer goes so."""

from __future__ import annotations

import base64
import contextlib
import fcntl
import json
import os
import shlex
import shutil
import sys
import time
from pathlib import Path
from typing import Any

from ... import LIVE, files
from ...files import Json
from ...folder import RunFolder, create_folders
from .squeue import OUTAGE, JobKey, SlurmError, find_jobs, live, rows, sbatch, setting, slurm

IDS_PER_CALL = 1000
NODES_REPORT_WITHIN = 20  # seconds


class Login:
    def __init__(self, home: str) -> None:
        self.home = Path(home).expanduser().absolute()
        self._arrays: dict[str, Json] = {}

    def _folder(self, name: str) -> RunFolder:
        return RunFolder(self.home / "runs" / name)

    def _submission(self, name: str) -> tuple[JobKey, Json]:
        """What to look for in the queue, and what sbatch answered, if that was written down."""
        folder = self._folder(name)
        noted = files.read(folder.job) or {}
        if "array" not in noted:
            return JobKey(name, str(folder.path)), noted
        array = self.home / "sweeps" / noted["array"]
        if array.name not in self._arrays:
            self._arrays[array.name] = files.read(array / "job.json") or {}
        return JobKey(array.name, str(array), str(noted["index"])), self._arrays[array.name]

    def _live_jobs(self, *names: str) -> list[Json]:
        found = find_jobs({name: self._submission(name)[0] for name in names})
        return [job for jobs in found.values() for job in live(jobs)]

    def _stored(self, name: str) -> Json:
        folder = self._folder(name)
        try:
            record = files.read(folder.record)
        except NotADirectoryError:
            record = None
        except ValueError:
            return {"name": name, "record": {}}
        return {"name": name, "record": record, "released": record is not None and folder.released.exists()}

    def _details(self, run: Json, jobs: list[Json], noted: Json) -> Json:
        """A run with its job and progress. The folder is read after the queue, as it is written first."""
        folder = self._folder(run["name"])
        ours = live(jobs) or [job for job in jobs if job["id"].partition("_")[0] == noted.get("id")]
        details = {"job": ours[0] if ours else None, "submitted": bool(noted), "progress": folder.progress()}
        if live(jobs):
            return {**run, **details}
        said = (
            folder.runner_log.read_text(errors="replace").strip()[-400:] if folder.runner_log.exists() else ""
        )
        last_seen = next((attempt.last_seen() for attempt in folder.attempts()[-1:]), None)
        return {
            **self._stored(run["name"]),
            **details,
            "cancel": folder.cancel_reason(),
            "said": said,
            "last_seen": last_seen,
        }

    def runs(self, name: str | None = None, scope: str | None = None) -> list[Json]:
        names = [name] if name else [one for one in files.names(self.home / "runs") if one[0] != "."]
        runs = [run for run in map(self._stored, names) if run["record"] is not None]
        runs = [run for run in runs if scope in (None, run["record"].get("spec", {}).get("scope"))]
        noted = {
            run["name"]: self._submission(run["name"]) for run in runs if run["record"].get("state") in LIVE
        }
        jobs = find_jobs({name: key for name, (key, _) in noted.items()})
        return [
            self._details(run, jobs[run["name"]], noted[run["name"]][1]) if run["name"] in jobs else run
            for run in runs
        ]

    def open(self) -> None:
        (self.home / "runs").mkdir(parents=True, exist_ok=True)

    def is_open(self) -> bool:
        return (self.home / "runs").is_dir()

    def resolve(self) -> tuple[str, str]:
        """The folder's full path, and the cluster's name."""
        return str(self.home), setting("ClusterName")

    def time_limit(self, partition: str | None) -> str | None:
        limits = rows("sinfo", "--all", fields={"name": "%P", "limit": "%l"})
        ours = [
            one["limit"]
            for one in limits
            if one["name"].rstrip("*") == partition or (not partition and "*" in one["name"])
        ]
        return ours[0] if ours else None

    def refusal(self, options: list[str]) -> str | None:
        """Why sbatch would refuse these options, if it would. A new slurmctld is given time to settle."""
        give_up = time.monotonic() + NODES_REPORT_WITHIN
        while True:
            settled = "unknown" not in slurm("sinfo", "--noheader", "--format=%T")
            try:
                slurm("sbatch", "--test-only", *options, script="#!/bin/sh\n")
                return None
            except SlurmError as error:
                if OUTAGE.search(str(error)):
                    raise
                if settled or time.monotonic() > give_up:
                    return str(error)
            time.sleep(0.5)

    def create(self, specs: list[Json], runner: str, secrets: Json) -> None:
        create_folders(self.home, specs, base64.b64decode(runner), secrets)

    def prepare(self, names: list[str]) -> list[str]:
        """Builds the runs' environments. Returns those that have failed at that, and so have ended."""
        from .packages import prepare

        return prepare(list(map(self._folder, names)))

    def submit(self, name: str, options: list[str], script: str) -> None:
        """Submit a run's job, or adopt one whose id was never written down."""
        folder = self._folder(name)
        with folder.lock.open("a") as lock:
            with contextlib.suppress(OSError):  # some cluster file systems have no locks
                fcntl.flock(lock, fcntl.LOCK_EX)
            jobs = self._live_jobs(name)
            if not (folder.job.exists() or (folder.attempts() and not jobs)):
                files.write(folder.job, {"id": jobs[0]["id"] if jobs else sbatch(options, script)})

    def submit_arrays(
        self, sweep: str, groups: list[Json], under_way: list[str], parallel: int | None
    ) -> None:
        """Submit an array for each group of trials. To keep within `parallel`, the arrays take turns."""
        earlier = sorted({job["id"].partition("_")[0] for job in self._live_jobs(*under_way)})
        limited = parallel and len(under_way) + sum(len(group["names"]) for group in groups) > parallel
        for job in earlier:
            with contextlib.suppress(SlurmError):  # it complains of the tasks that have ended
                slurm("scontrol", "update", f"JobId={job}", f"ArrayTaskThrottle={parallel or 0}")
        size = int(setting("MaxArraySize"))
        if groups and not size:
            raise SlurmError("job arrays are turned off there, and a sweep needs them")
        for group, start in ((one, at) for one in groups for at in range(0, len(one["names"]), size)):
            names, array = (
                group["names"][start : start + size],
                self.home / "sweeps" / f"{sweep}-{os.urandom(3).hex()}",
            )
            array.mkdir(parents=True)
            files.write(array / "trials.json", {"names": names})
            shutil.copy(self._folder(names[0]).runner, array / "runner.pyz")
            for index, name in enumerate(names):
                files.write(self._folder(name).job, {"array": array.name, "index": index}, flush=False)
            options = [
                f"--job-name={array.name}",
                f"--chdir={array}",
                "--output=slurm.log",
                "--error=slurm.log",
            ]
            options.append(f"--array=0-{len(names) - 1}" + (f"%{parallel}" if parallel else ""))
            options += [f"--dependency=afterany:{':'.join(earlier)}"] if limited and earlier else []
            start_task = shlex.join([group["python"], "-I", str(array / "runner.pyz"), "task", str(array)])
            earlier = [sbatch([*options, *group["options"]], f"#!/bin/sh\nexec {start_task}\n")]
            files.write(array / "job.json", {"id": earlier[0]})

    def cancel(self, names: list[str], endings: Json, reason: str, grace: int, release: bool) -> None:
        """The runners hear first, so a script gets its whole grace, whatever Slurm's KillWait is.

        `endings` has the state and reason of those that have ended, which Slurm will forget.
        """
        folders = [folder for folder in map(self._folder, names) if folder.record.exists()]
        unended = [folder for folder in folders if folder.progress()["state"] in LIVE]
        for folder in (one for one in unended if one.path.name not in endings):
            folder.ask_to_cancel(reason)
        patience = time.monotonic() + grace + 10
        while jobs := self._live_jobs(*names):
            if time.monotonic() > patience + 300:
                raise SlurmError(f"job {jobs[0]['id']} is still {jobs[0]['state']}. Try again")
            spared = ("COMPLETING", *["RUNNING"] * (time.monotonic() < patience))
            ids = [job["id"] for job in jobs if job["state"] not in spared]
            for start in range(0, len(ids), IDS_PER_CALL):
                slurm("scancel", "--quiet", *ids[start : start + IDS_PER_CALL])
            time.sleep(0.5)
        for folder in unended:
            folder.end(*endings.get(folder.path.name, ("cancelled", folder.cancel_reason() or reason)))
        for folder in folders:
            with contextlib.suppress(FileNotFoundError):
                folder.secrets.unlink()
            if release:
                folder.released.touch()

    def job_id(self, name: str) -> str | None:
        """The number of a run's live job, as srun takes it: not its place in an array."""
        ids = (
            slurm("squeue", "--noheader", f"--jobs={job['id']}", "--format=%A")
            for job in self._live_jobs(name)
        )
        return next((one.strip() for one in ids), None)

    def capacity(self, running: list[str]) -> Json:
        fields = {"name": "%N", "partition": "%P", "state": "%T", "gres": "%G"}
        listed = {"id": "%i", "state": "%T", "partition": "%P", "nodes": "%N"}
        jobs = rows("squeue", "--array", fields=listed)
        found = find_jobs({name: self._submission(name)[0] for name in running})
        ours = {job["id"]: name for name in found for job in live(found[name])}
        for job in jobs:
            job["run"] = ours.get(job["id"])
            job["nodes"] = (
                slurm("scontrol", "show", "hostnames", job["nodes"]).split()
                if job["run"] and job["nodes"]
                else []
            )
        used = slurm("sinfo", "--noheader", "--Node", "--Format=NodeHost:200,GresUsed:200").splitlines()
        return {
            "nodes": rows("sinfo", "--Node", "--sort=N,R", fields=fields),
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
