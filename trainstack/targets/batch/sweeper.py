"""Sweeps on Batch. Each trial is a job, and those with the same resources share a job definition.

An array's children cannot have the tag that lets a launcher stop a job, so no array is used.
Batch has no limit on how many of a sweep's jobs run at once, so with `sweep.parallel` a feeder submits them.
"""

import json
import os
import time
from collections.abc import Collection, Mapping, Sequence

from ...aws.bucket import Bucket
from ...model.record import final_progress
from ...model.spec import RunSpec, Status
from ..base import Sweeper
from ..sweeper import SweepWork, feeder_name, for_each, is_waiting
from . import requests
from .jobs import ENDED
from .layout import HELPER_PROFILE, queue_name
from .target import BatchTarget


def _resources(spec: RunSpec) -> tuple[object, ...]:
    return spec.job, spec.image, spec.nodes, spec.gpus, spec.memory, spec.shm, spec.time_limit


class BatchSweeper(Sweeper[BatchTarget]):
    def _stage(self, work: SweepWork) -> str:
        keys = f".trainstack/sweeps/{work.sweep}/{os.urandom(4).hex()}/"
        self.target.keep_runner(keys)
        return keys

    def create(self, work: SweepWork, secrets: Mapping[str, str]) -> None:
        self.target.keep_code(work.archives)
        for_each(work.new, self.target.records.create)

    def _submit(self, work: SweepWork, specs: list[RunSpec], now: bool) -> None:
        """Or, if not `now`, leave each one's request in its record."""
        target, keys = self.target, self._stage(work)
        definition, request = requests.for_run(
            specs[0], target.place, target.layout(), target.secret_arns(specs[0]), keys
        )
        request["jobDefinition"] = target.jobs.register(definition)

        def submit(name: str) -> None:
            own = request | {"jobName": name, "parameters": {"run": name}}
            if now:
                job = target.jobs.submit_registered(own)
                target.records.note(name, first_stands=True, job=job, submitted=repr(time.time()))
            else:
                target.records.note(name, submission=json.dumps(own))

        for_each([spec.name for spec in specs], submit)

    def _job_ids(self, runs: Sequence[Status]) -> dict[str, str]:
        names = {run.name for run in runs}
        return {
            one["name"]: one["job"]
            for one in self.target.records.all()
            if one["name"] in names and "job" in one
        }

    def start(self, work: SweepWork, live: Sequence[Status], secrets: Mapping[str, str]) -> None:
        waiting, limit = [run.spec for run in live if is_waiting(run)], work.parallel or len(live)
        alike: dict[object, list[RunSpec]] = {}
        for spec in waiting:
            alike.setdefault(_resources(spec), []).append(spec)
        for specs in alike.values():
            self._submit(work, specs, now=len(live) <= limit)
        if waiting and len(live) > limit:
            keys, place, layout = self._stage(work), self.target.place, self.target.layout()
            listing = {"names": [spec.name for spec in waiting], "jobs": self._job_ids(live)}
            Bucket(place).put(f"{keys}trials.json", json.dumps(listing).encode())
            self.target.jobs.submit(*requests.for_feeder(feeder_name(work.sweep), keys, limit, place, layout))

    def _feeders(self, sweep: str) -> list[str]:
        jobs, queue = self.target.jobs, queue_name(self.target.place, HELPER_PROFILE, spot=False)
        found = jobs.named(queue, feeder_name(sweep)) if queue in jobs.queues() else []
        return [job["jobId"] for job in found if job["status"] not in ENDED]

    def is_fed(self, sweep: str) -> bool:
        return bool(self._feeders(sweep))

    def stop_feeder(self, sweep: str) -> None:
        self.target.jobs.stop(self._feeders(sweep), "its sweep has changed")

    def _whole_arrays(self, ids: Collection[str]) -> set[str]:
        """The arrays, which earlier releases submitted, that have no live child but those among `ids`."""
        arrays = {job.partition(":")[0] for job in ids if ":" in job}
        if not arrays:
            return set()
        others = set(self._job_ids([run for run in self.target.runs() if run.live]).values()) - set(ids)
        return arrays - {job.partition(":")[0] for job in others}

    def stop(self, trials: Sequence[Status], reason: str, release: bool) -> None:
        records, live = self.target.records, [run for run in trials if run.live]
        for_each(live, lambda run: records.note(run.name, first_stands=True, cancelled=reason))
        ids = self._job_ids(live).values()
        self.target.jobs.stop(self._whole_arrays(ids), reason)  # a launcher may not stop their children
        self.target.jobs.stop(ids, reason)
        names, marks = {run.name for run in trials}, {"released": "true"} if release else {}
        ended = [run for run in self.target.runs() if run.name in names]
        for_each(ended, lambda run: records.note(run.name, False, progress=final_progress(run), **marks))

    def clear(self, sweep: str) -> None:
        for name in (sweep, feeder_name(sweep)):
            self.target.jobs.deregister(name)
        Bucket(self.target.place).remove(f".trainstack/sweeps/{sweep}/")
