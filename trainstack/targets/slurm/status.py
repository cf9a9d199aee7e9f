"""A run's state, from its folder and its job. It needs no accounting, and outlasts the job. Pure."""

import re

from ...errors import UnreadableRecordError
from ...model.record import DEPENDENCY, UNSUBMITTED, restarting
from ...model.spec import Status
from ...model.stored import check_format
from ...runner import LIVE
from ...runner.files import Json
from ...runner.hosts.slurm.host import STOPPED
from ...runner.hosts.slurm.squeue import ENDED
from .sbatch import folder_of

WAITS = {
    "turn": (r"JobArrayTaskLimit|^Dependency", "waiting for its turn in the sweep"),
    "quota": (r"QOS|Assoc", "it is over a limit of its account or QOS"),
    "suspended": (r"Held|held|Partition", "Slurm holds it back"),
    "no-capacity": (r"Resources|Priority|Node|Reservation", "waiting for nodes"),
}


def _waiting(job: Json, progress: Json) -> Json:
    if job["state"] in ("RUNNING", "CONFIGURING"):
        return {"state": "running" if progress["state"] == "running" else "starting"}
    for cause, (sign, reason) in WAITS.items():
        if job["state"] == "PENDING" and re.search(sign, job["reason"]):
            return {"state": "queued", "cause": cause, "reason": f"{reason} ({job['reason']})"}
    if job["state"] == "COMPLETING" and progress["state"] == "running":
        return {"state": "running", "reason": "stopping"}
    cause, reason = restarting(progress)
    return {
        "state": "queued",
        "cause": cause,
        "reason": reason or f"Slurm says {job['state']} ({job['reason']})",
    }


def _ended(run: Json, progress: Json) -> Json:
    """Its job is over, and the runner recorded no end."""
    state, said = (run["job"] or {}).get("state"), run.get("said", "")
    if run["cancel"]:
        return {"state": "cancelled", "reason": run["cancel"]}
    if state == "OUT_OF_MEMORY":
        return {
            "state": "failed",
            "cause": "out-of-memory",
            "reason": "it ran out of memory, and Slurm ended its job",
        }
    if state == "TIMEOUT" or (state is None and "DUE TO TIME LIMIT" in said):
        return {"state": "timed-out", "reason": "it reached Slurm's time limit before it could be requeued"}
    if state == "PREEMPTED":
        return {"state": "cancelled", "reason": "Slurm preempted its job, and did not requeue it"}
    if state == "CANCELLED" or (
        state is None and ("CANCELLED" in said or STOPPED in said or not (said or progress["attempts"]))
    ):
        return {"state": "cancelled", "reason": "its job was cancelled in Slurm"}
    if not progress["attempts"]:
        return {"state": "failed", "reason": f"its job could not start the runner: {said or state}"}
    return {"state": "lost", "reason": f"its job ended ({state or 'Slurm has forgotten how'}) with no result"}


def _from_slurm(run: Json) -> Json:
    progress: Json = run["progress"]
    if progress["state"] not in LIVE:
        return progress
    follows = not progress["attempts"] and (run["record"]["spec"].get("wait") or {}).get("after")
    if run.get("moving") and not run.get("cancel") and not run.get("hidden"):
        return progress | UNSUBMITTED | {"cause": "fallback"}
    if run["job"] and run["job"]["state"] not in ENDED:
        is_held = (
            follows and run["job"]["state"] == "PENDING" and re.match("Dependency|None", run["job"]["reason"])
        )
        return progress | _waiting(run["job"], progress) | ({"cause": DEPENDENCY} if is_held else {})
    if run.get("hidden"):
        return progress | {"reason": "by its folder, as Slurm hides other users' jobs"}
    if not (run["submitted"] or progress["attempts"] or run["cancel"]):
        return progress | UNSUBMITTED
    ending: Json = _ended(run, progress) | {"ended": run["last_seen"], "loads": []}
    is_dropped = follows and not run["cancel"] and ending["state"] == "cancelled"
    return progress | ending | ({"cause": DEPENDENCY} if is_dropped else {})


def status_of(run: Json, home: str) -> Status:
    folder, record = folder_of(home, run["name"]), run["record"]
    if run.get("closed"):
        raise UnreadableRecordError(f"{folder.path} is another user's, and closed to you.")
    try:
        check_format(record["format"], str(folder.record))
        found = record | _from_slurm(run) if "progress" in run else record
        return Status.from_record(
            found | {"checkpoint_dir": str(folder.checkpoints), "released": run["released"]}
        )
    except (ValueError, KeyError, TypeError):
        raise UnreadableRecordError(
            f"{folder.record} is damaged. Restore it, or move the run's folder away."
        ) from None
