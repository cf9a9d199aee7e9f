"""A Batch job as the runner's host. Its progress goes to a table, and its log to the bucket."""

from __future__ import annotations

import json
import os
import socket
import sys
import tempfile
import threading
import time
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from . import aws, files, logs
from .files import Json
from .folder import RunFolder
from .host import RUNS, Host, complain

SEGMENT = 1 << 20  # the log is kept as objects of this size, the last of which grows
CODE = ".trainstack/code/"


def run_keys(name: str) -> str:
    return f".trainstack/runs/{name}/"


def _item_key(name: str) -> Json:
    return {"Key": {"name": {"S": name}}}


def _texts(item: Json) -> dict[str, str]:
    return {name: value["S"] for name, value in item.items()}


def read_record(name: str, tries: int = 3) -> dict[str, str]:
    return _texts(aws.dynamodb("GetItem", {**_item_key(name), "ConsistentRead": True}, tries).get("Item", {}))


def _note(name: str, tries: int, **data: str) -> None:
    request = {
        **_item_key(name),
        "UpdateExpression": "SET " + ", ".join(f"#{key} = :{key}" for key in data),
        "ConditionExpression": "attribute_exists(spec)",
        "ExpressionAttributeNames": {f"#{key}": key for key in data},
        "ExpressionAttributeValues": {f":{key}": {"S": value} for key, value in data.items()},
    }
    aws.dynamodb("UpdateItem", request, tries)


def fetch_spec(name: str) -> Json:
    """In an array job the name is "-", and the job's index picks it from a list."""
    if name == "-":
        name = fetch_json("trials.json")["names"][int(os.environ["AWS_BATCH_JOB_ARRAY_INDEX"])]
    spec: Json = json.loads(read_record(name, tries=8)["spec"])
    return spec


def segment_key(keys: str, rank: int, number: int) -> str:
    return f"{keys}logs/{rank}/{number:08d}"


def fetch_json(name: str) -> Json:
    content = BytesIO()
    aws.download(os.environ["TRAINSTACK_KEYS"] + name, content)
    found: Json = json.loads(content.getvalue())
    return found


def _secrets() -> dict[str, str]:
    """The platform's, then the stack's. Each comes whole, so removing one key breaks no queued job."""
    found = {}
    for name in sorted(name for name in os.environ if name.startswith("TRAINSTACK_SECRETS_")):
        found.update(json.loads(os.environ.pop(name)))
    return found


def _address() -> str:
    return (
        socket.gethostbyname(socket.gethostname()) if "AWS_BATCH_JOB_NUM_NODES" in os.environ else "127.0.0.1"
    )


class BatchJob(Host):
    def __init__(self, spec: Json) -> None:
        work = Path(tempfile.mkdtemp(prefix="trainstack-"))
        super().__init__(
            folder=RunFolder(RUNS / spec["name"]),
            rank=int(os.environ.get("AWS_BATCH_JOB_NODE_INDEX", "0")),
            address=_address(),
            archive=work / f"{spec['code']['digest']}.tar.gz" if spec["code"] else None,
            data=Path("/data"),
            work=work,
            secrets=_secrets(),
            mounts=("/data", "/checkpoints", "/cache"),
            copies=True,
        )
        self._name = spec["name"]
        self._keys = run_keys(self._name)
        self._shipping = threading.Lock()

    def launch_id(self) -> str | None:
        return read_record(self._name).get("created")

    def fetch_code(self) -> None:
        if self.archive:
            with self.archive.open("wb") as file:
                aws.download(CODE + self.archive.name, file)

    def mirrors(self) -> list[BinaryIO]:
        return [sys.stdout.buffer]

    def cancelled(self) -> str | None:
        try:
            return read_record(self._name).get("cancelled")
        except OSError as error:
            complain(f"cannot ask whether this run was cancelled: {error}")
            return None

    def publish(self, progress: Json) -> bool:
        # With the job's id: should Batch have started two, this is the one that counts.
        job = os.environ["AWS_BATCH_JOB_ID"].partition("#")[0]
        try:
            _note(self._name, 8 if "ended" in progress else 1, progress=json.dumps(progress), job=job)
        except OSError as error:
            complain(f"cannot update the run's record: {error}")
            return False
        return True

    def keep_copy(self, name: str, content: bytes) -> None:
        aws.upload(self._keys + name, content)

    def ship_log(self) -> None:
        mark = self.folder.logs / f"shipped-{self.rank}.json"
        with self._shipping:
            shipped, size = (files.read(mark) or {}).get("bytes", 0), logs.size(self.folder.logs, self.rank)
            while shipped < size:
                number = shipped // SEGMENT
                segment = logs.read(self.folder.logs, self.rank, number * SEGMENT)[1][:SEGMENT]
                aws.upload(segment_key(self._keys, self.rank, number), segment)
                shipped = number * SEGMENT + len(segment)
                files.write(mark, {"bytes": shipped})


class BatchTrials:
    """Each trial's record holds the request that submits it."""

    poll = 3.0

    def __init__(self) -> None:
        self._names: list[str] = fetch_json("trials.json")["names"]
        self._jobs: dict[str, tuple[str, float]] = {}  # the id, and since when Batch must know it

    def load(self) -> tuple[list[str], list[str]]:
        self._jobs = {name: (job, 0) for name, job in fetch_json("trials.json")["jobs"].items()}
        return self._names, list(self._jobs)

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
        _note(name, 8, job=self._jobs[name][0], submitted=repr(time.time()))
        return True
