"""`trainstack shell`: a personal machine. It is an ordinary run, whose runner stops it when it is idle."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..config.models import RunConfig
from ..errors import TrainstackError
from ..model.spec import Status
from ..model.units import show_seconds
from ..runner.script.shell import tolerant
from ..runs import direct, watch
from ..runs.estimates import describe_launch
from ..runs.outcome import headline
from ..runs.receipt import Receipt
from ..runs.session import Session
from . import follow, terminal

BOX_ID = "shell"
WAIT = "exec sleep 2147483647"
# Of `defaults.*`, a box takes the machine and its setup, and not the job.
JOB_ONLY = {
    *("repo", "ref", "include", "ignore", "requirements", "config", "device_config", "strict"),
    *("args", "params", "outputs", "resume", "resume_from", "metrics"),
}
DEFAULT_TIMEOUT = 12 * 3600  # for a box that something keeps busy


def _launch(session: Session, stack: Receipt, profile: str, idle: int, settings: Mapping[str, str]) -> Status:
    loaded = session.one_run(BOX_ID, {**settings, "profile": profile, "command": WAIT})
    (request,) = loaded.requests
    given, blank = loaded.config.runs[BOX_ID].model_fields_set, RunConfig()
    changes: dict[str, object] = {name: getattr(blank, name) for name in JOB_ONLY - given}
    if request.config.setup and "setup" not in given:  # which may need a repo, and a box has none
        changes["setup"] = tolerant(request.config.setup)
    changes |= {"name": f"shell-{profile}", "framework": "script", "nodes": 1, "retries": 0}
    if not (request.config.timeout or request.config.budget):
        changes["timeout"] = DEFAULT_TIMEOUT
    request = replace(request, config=request.config.model_copy(update=changes))
    box = direct.prepare(session, stack, loaded, request, terminal.warn)
    for ended in (run for run in session.target.runs(stack.scope) if run.spec.idle_limit):
        if not (ended.released or (ended.live and ended.submitted)):
            session.target.release(ended.name)
    terminal.say(describe_launch(spec := box.spec.replace(idle_limit=idle)))
    return direct.submit(replace(box, spec=spec, secrets={}))


def enter(
    session: Session, profile: str, idle: int, settings: Mapping[str, str], command: Sequence[str]
) -> int:
    target = session.target
    if target.traits.no_entry:
        raise TrainstackError(target.traits.no_entry)
    stack = direct.require_up(session)
    boxes = (run for run in target.runs(stack.scope) if run.spec.idle_limit and run.live)
    box = next((run for run in boxes if run.submitted and run.spec.profile == profile.strip().lower()), None)
    if box and settings:
        raise TrainstackError(f"--set is for a new box, and {box.name} is live. Kill it, or leave --set out.")
    box = box or _launch(session, stack, profile, idle, settings)
    limit = show_seconds(box.spec.idle_limit or 0)
    try:
        with follow.showing() as show:
            box = watch.wait(
                target, box, show, until=lambda run: run.state == "running" and bool(run.attempts)
            )
        if not box.live:
            raise TrainstackError(headline(box))
        terminal.say(f"Entering {box.name}. What you save in {box.checkpoint_dir} outlives it.")
        return target.execute(box, 0, command)
    finally:
        if box.live:
            terminal.say(f"It stops after {limit} idle, or now with: trainstack kill {box.name}")
