"""A run's state, from its record, its TrainJob and its pods. Pure."""

import json
from datetime import datetime

from ...errors import UnreadableRecordError
from ...runner.files import Json
from ...runner.folder import RunFolder
from ...runner.pod import JOB_DELETED, RUNS
from ...spec import LIVE, Status, check_format


def _time(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def condition(item: Json | None, name: str, status: str = "True") -> Json | None:
    conditions = (item or {}).get("status", {}).get("conditions", [])
    return next((one for one in conditions if (one["type"], one["status"]) == (name, status)), None)


def container_state(pod: Json, state: str) -> Json | None:
    states = (one.get("state", {}).get(state) for one in pod.get("status", {}).get("containerStatuses", []))
    return next(filter(None, states), None)


def is_active(pod: Json) -> bool:
    return pod.get("status", {}).get("phase") not in ("Succeeded", "Failed")


def waiting_reason(pod: Json) -> str:
    cause = container_state(pod, "waiting") or condition(pod, "PodScheduled", "False") or {}
    return ": ".join(filter(None, (cause.get("reason"), cause.get("message"))))


def _failure(failed: Json, pods: list[Json]) -> Json:
    """The runner died before it could say why, as when the kernel ends a whole container."""
    ends = sorted(
        filter(None, (container_state(pod, "terminated") for pod in pods)), key=lambda end: end["exitCode"]
    )
    end = next((end for end in ends if end.get("reason") == "OOMKilled"), ends[0] if ends else None)
    if end is None:
        return {"state": "failed", "reason": failed.get("message", "")}
    reason = ": ".join(filter(None, (end.get("reason"), end.get("message"))))
    return {"state": "failed", "exit_code": end["exitCode"], "reason": f"its container ended ({reason})"}


def _from_scheduler(data: Json, progress: Json, job: Json | None, pods: list[Json]) -> Json:
    active = [pod for pod in pods if is_active(pod)]
    if "cancelled" in data or (job is None and ("submitted" in data or progress.get("attempts") or pods)):
        if active:
            return {"state": "running", "reason": "stopping"}
        return {"state": "cancelled", "reason": data.get("cancelled", JOB_DELETED)}
    if job is None:
        return {"state": "queued", "reason": "not submitted yet; `pulumi up` submits it", "submitted": False}
    if done := condition(job, "Complete"):
        return {
            "state": "succeeded",
            "exit_code": 0,
            "reason": "",
            "ended": _time(done["lastTransitionTime"]),
        }
    if failed := condition(job, "Failed"):
        return {**_failure(failed, pods), "ended": _time(failed["lastTransitionTime"])}
    waiting = [pod for pod in active if not container_state(pod, "running")]
    if active and not waiting:
        return {"state": "running" if progress.get("state") != "queued" else "starting"}
    unplaced = [pod for pod in waiting if not pod["spec"].get("nodeName")]
    reason = waiting_reason((unplaced or waiting)[0]) if waiting else progress.get("reason", "")
    if condition(job, "Suspended"):
        reason = "its TrainJob is suspended"
    return {"state": "starting" if waiting and not unplaced else "queued", "reason": reason}


def status_of(record: Json, job: Json | None, pods: list[Json]) -> Status:
    data, name = record.get("data", {}), record["metadata"]["name"]
    try:
        check_format(data["format"], f"ConfigMap {name}")
        spec, progress = json.loads(data["spec"]), json.loads(data.get("progress", "{}"))
        if progress.get("state", "queued") in LIVE:
            progress |= _from_scheduler(data, progress, job, pods)
        return Status(
            **progress,
            spec=spec,
            created=_time(record["metadata"]["creationTimestamp"]),
            checkpoint_dir=str(RunFolder(RUNS / spec["name"]).checkpoints),
            released="released" in data,
        )
    except (ValueError, KeyError, TypeError):
        raise UnreadableRecordError(
            f"ConfigMap {name}, a run's record, is damaged. Restore or delete it."
        ) from None
