"""A sweep's trials on Kubernetes, as its feeder starts them."""

from __future__ import annotations

import base64
import json
import zlib
from functools import partial

from ...files import Json
from .api import ACCOUNT, SWEEP_LABEL, call, create_patiently, has_ended, items, record_name


def pack_objects(objects: list[tuple[str, Json]]) -> str:
    """A trial's objects as text for its record, each with the path to create it at, and the job last."""
    return base64.b64encode(zlib.compress(json.dumps(objects).encode())).decode()


class Trials:
    """Each trial's record holds the objects that start it, as its launcher rendered them."""

    poll = 2.0

    def __init__(self, sweep: str) -> None:
        self._sweep = sweep
        self._records = f"/api/v1/namespaces/{(ACCOUNT / 'namespace').read_text()}/configmaps"
        self._jobs: dict[str, str] = {}

    def _objects(self, name: str, data: Json) -> list[tuple[str, Json]]:
        objects: list[tuple[str, Json]] = json.loads(zlib.decompress(base64.b64decode(data["objects"])))
        self._jobs[name] = f"{objects[-1][0]}/{name}"
        return objects

    def load(self) -> tuple[list[str], list[str]]:
        waiting, live = [], []
        for item in items(self._records, labelSelector=f"{SWEEP_LABEL}={self._sweep},trainstack/record"):
            name, data = item["metadata"]["labels"]["trainstack/run"], item["data"]
            if "submitted" in data and "ended" not in json.loads(data.get("progress", "{}")):
                self._objects(name, data)
                live.append(name)
            elif not {"submitted", "cancelled", "released"} & data.keys():
                waiting.append((data["created"], name))
        return [name for _, name in sorted(waiting)], live

    def _is_over(self, name: str) -> bool:
        job = call("GET", self._jobs[name], timeout=30)
        return job is None or has_ended(job)

    def under_way(self, names: list[str]) -> list[str]:
        return [name for name in names if not self._is_over(name)]

    def start(self, name: str) -> bool:
        path = f"{self._records}/{record_name(name)}"
        record = call("GET", path, timeout=30)
        if record is None or "cancelled" in record["data"]:
            return False
        objects = self._objects(name, record["data"])
        for place, body in objects if "submitted" not in record["data"] else ():
            create_patiently(partial(call, "POST", place, body, timeout=30))
        call("PATCH", path, {"data": {"submitted": "true"}}, timeout=30)
        return True
