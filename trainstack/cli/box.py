"""`trainstack shell`: a personal machine. It is an ordinary run, whose runner stops it when it is idle."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..config.models import RunConfig
from ..errors import Findings, TrainstackError
from ..model.identity import run_name
from ..model.spec import Status
from ..model.units import show_seconds
from ..runner.script.shell import tolerant
from ..runs.estimates import describe_launch
from ..runs.plan import check_caps
from ..runs.resolve import resolve
from ..runs.session import Session
from ..runs.site import find_site
from . import follow, terminal, views

BOX_ID = "shell"
WAIT = "exec sleep 2147483647"
# Of `defaults.*`, a box takes the machine and its setup, and not the job.
JOB_ONLY = {
    *("repo", "ref", "include", "ignore", "requirements", "config", "device_config", "strict"),
    *("args", "params", "outputs", "resume", "resume_from", "metrics"),
}
DEFAULT_TIMEOUT = 12 * 3600  # for a box that something keeps busy


def _launch(session: Session, profile: str, idle: int, settings: Mapping[str, str]) -> Status:
    assert session.note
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
    findings = Findings()
    site = find_site(loaded.config, *session.require_stack(), findings, session.note.receipt)
    name = run_name(
        site.owner, site.stack, BOX_ID, request.config.identity(), lambda one: bool(site.target.observe(one))
    )
    resolved = resolve(request, name, site, findings, stopping=())
    own = site.target.runs(site.scope)
    check_caps(site, [resolved[0]] if resolved else [], own, findings)
    terminal.report(findings)
    assert resolved
    for ended in (
        run for run in own if run.spec.idle_limit and not (run.released or (run.live and run.submitted))
    ):
        site.target.release(ended.name)
    spec = resolved[0].replace(idle_limit=idle)
    terminal.say(describe_launch(spec))
    site.target.submit(spec, resolved[1], {})
    run = site.target.observe(name)
    assert run
    return run


def enter(
    session: Session, profile: str, idle: int, settings: Mapping[str, str], command: Sequence[str]
) -> int:
    session.require_stack()
    if session.target.traits.no_entry:
        raise TrainstackError(session.target.traits.no_entry)
    if not session.note or session.note.receipt.role == "platform":
        raise TrainstackError("A box needs a stack that can launch. Select one, and run `pulumi up` first.")
    target = session.target
    boxes = (run for run in target.runs(session.note.receipt.scope) if run.spec.idle_limit and run.live)
    box = next((run for run in boxes if run.submitted and run.spec.profile == profile.strip().lower()), None)
    if box and settings:
        raise TrainstackError(f"--set is for a new box, and {box.name} is live. Kill it, or leave --set out.")
    box = box or _launch(session, profile, idle, settings)
    limit = show_seconds(box.spec.idle_limit or 0)
    try:
        box = follow.wait(target, box, until=lambda run: run.state == "running" and bool(run.attempts))
        if not box.live:
            raise TrainstackError(views.headline(box))
        terminal.say(f"Entering {box.name}. What you save in {box.checkpoint_dir} outlives it.")
        return target.execute(box, 0, command)
    finally:
        if box.live:
            terminal.say(f"It stops after {limit} idle, or now with: trainstack kill {box.name}")
