"""A sweep's trials on Batch, as its feeder starts them."""

from __future__ import annotations

import json
import time

from . import aws
from .host import fetch_json
from .record import note, read_record


class Trials:
    """Each trial's record holds the request that submits it."""

    poll = 3.0

    def __init__(self) -> None:
        self._jobs: dict[str, tuple[str, float]] = {}  # the id, and since when Batch must know it

    def load(self) -> tuple[list[str], list[str]]:
        listing = fetch_json("trials.json")
        self._jobs = {name: (job, 0) for name, job in listing["jobs"].items()}
        return listing["names"], list(self._jobs)

    def under_way(self, names: list[str]) -> list[str]:
        ids, states = [self._jobs[name][0] for name in names], {}
        for start in range(0, len(ids), 100):
            found = aws.batch("DescribeJobs", {"jobs": ids[start : start + 100]})["jobs"]
            states.update({job["jobId"]: job["status"] for job in found})

        def is_live(job: str, listed_from: float) -> bool:
            return states[job] not in ("SUCCEEDED", "FAILED") if job in states else time.time() < listed_from

        return [name for name in names if is_live(*self._jobs[name])]

    def start(self, name: str) -> bool:
        record = read_record(name)
        if not record or "cancelled" in record:
            return False
        if name not in self._jobs:
            job = record.get("job") or aws.batch("SubmitJob", json.loads(record["submission"]))["jobId"]
            self._jobs[name] = (job, time.time() + 60)
        note(name, 8, job=self._jobs[name][0], submitted=repr(time.time()))
        return True
