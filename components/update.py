"""One update: plans it from the stack's config, and composes the components."""

import json
import os
from pathlib import Path
from typing import Any

import pulumi

from trainstack.config import sources
from trainstack.config.load import Loaded, load
from trainstack.errors import Findings, TrainstackError
from trainstack.model.identity import SWEEP
from trainstack.project import Project
from trainstack.runs.estimates import describe_launch, describe_trials
from trainstack.runs.plan import SOLE_LAUNCH, Plan, plan
from trainstack.runs.receipt import Note, Receipt
from trainstack.runs.site import Site, find_site
from trainstack.targets.kubernetes.planner import survey_cluster

from . import engine, messages, train_job
from .handles import StackHandle, SweepHandle
from .provision import describe_platform, provision
from .train_job import TrainJob, TrainJobArgs


def _read_config(project: Project, known: Receipt | None, findings: Findings) -> Loaded:
    secret_keys = json.loads(os.environ.get("PULUMI_CONFIG_SECRET_KEYS") or "[]")
    path = engine.config_file() or project.stack_file(pulumi.get_stack())
    settings = sources.from_engine(pulumi.runtime.get_config_env(), secret_keys, path, project.name)
    return load(settings, findings, known.sweep_settings if known else None)


def _forced(loaded: Loaded, earlier: Receipt | None) -> set[str]:
    """The ids of the runs that `--replace` names."""
    ids = {request.id for request in loaded.requests} | {run.id for run in (earlier.runs if earlier else ())}
    urns = {run_id: train_job.urns(run_id) for run_id in ids} | {SWEEP: [SweepHandle.its_urn()]}
    if any(engine.selects("--target-replace", own) for own in urns.values()):
        raise TrainstackError(
            "--target-replace would replace only a part of a run. Use --replace with that URN."
        )
    return {run_id for run_id, own in urns.items() if engine.selects("--replace", own)}


def declare(stored: str | None, own: pulumi.ProviderResource) -> pulumi.Output[Any]:
    """`stored` is the last update's receipt, and `own` the dynamic provider. Gives the stack's outputs."""
    findings = Findings()
    with messages.plain_errors():
        project, stack = Project.find() or Project(Path.cwd()), pulumi.get_stack()
        earlier, note = Receipt.parse(stored) if stored else None, Note.read(project, stack)
        # A first update that failed wrote no outputs, but may have launched something.
        # What it found in AWS may be out of date, since that update can have made more.
        known = earlier or (note.receipt.replace(ground=None) if note and note.pending else None)
        loaded = _read_config(project, known, findings)
        try:
            site = find_site(loaded.config, project, stack, findings, known, note=note)
            forced = _forced(loaded, earlier)
            planned = plan(
                loaded.requests,
                site,
                earlier,
                findings,
                may_stop=loaded.may_stop,
                forced=forced,
                sole_launch=os.environ.get(SOLE_LAUNCH),
                swept=loaded.swept,
            )
            new = [(one.request, one.spec) for one in planned.launches if one.new and one.spec]
            surveys = survey_cluster(site, findings, [*new, *planned.sweep.new]) if site.layouts else []
        finally:
            messages.report(findings)
        receipt = Receipt(
            owner=site.owner,
            scope=site.scope,
            location=site.location,
            role=site.config.role,
            namespaces=tuple(one.namespace for one in site.offers if site.config.role == "platform"),
            ground=site.ground.to_data() if site.ground else None,
            sweep=planned.sweep.receipt,
            runs=tuple(launch.receipt for launch in planned.launches),
        )
        note = _begin(site, planned, receipt, earlier, note)

    secrets = {name: pulumi.Output.secret(value) for name, value in loaded.config.secrets.items()}
    platform = provision(site, secrets, surveys, own)
    opts = pulumi.ResourceOptions(providers=[own, *platform.providers])
    handle = StackHandle("runs", site, pulumi.ResourceOptions(provider=own, depends_on=platform.resources))
    jobs = [
        TrainJob(one.request.id, TrainJobArgs(one, site, secrets, [handle]), opts) for one in planned.launches
    ]
    done = [handle.urn, *(job.run_name for job in jobs)]
    if sweep := planned.sweep.receipt:
        after = pulumi.ResourceOptions(provider=own, depends_on=[handle])
        done.append(
            SweepHandle(sweep.name, planned.sweep.work, site, {} if site.offer else secrets, after).urn
        )
    return pulumi.Output.all(*done).apply(lambda _: _finish(site, planned, note))


def _begin(site: Site, planned: Plan, receipt: Receipt, stored: Receipt | None, earlier: Note | None) -> Note:
    launched = [launch.spec for launch in planned.launches if launch.to_submit and launch.spec]
    last = earlier.last if earlier and earlier.receipt.location.same_place(site.location) else None
    sweep, trials = receipt.sweep.name if receipt.sweep else None, [spec for _, spec in planned.sweep.new]
    held = sweep or (receipt.runs[-1].name if receipt.runs else None)
    note = Note(
        receipt=receipt,
        offer=site.offer.to_data() if site.offer else None,
        last=sweep if trials else launched[-1].name if launched else last or held,
        pending=True,
    )
    if idle := describe_platform(site):
        pulumi.log.info(idle)
    for spec in launched:
        pulumi.log.info(describe_launch(spec))
    if trials:
        pulumi.log.info(describe_trials(trials, planned.sweep.total))
    if pulumi.runtime.is_dry_run():
        if live := sum(run.live for run in planned.sweep.dropped):
            pulumi.log.warn(f"Will stop {live} live trials. Their checkpoints stay.")
        for one in planned.dropped:
            if one.live:
                pulumi.log.warn(f"Will stop {one.receipt.name}, which is live. Its checkpoints stay.")
        return note
    note.write(site.project, site.stack)
    for one in planned.dropped:
        if not one.in_outputs:  # Pulumi's state may lack it too, and then nothing else would stop it
            one.target.release(one.receipt.name)
    known = (sweep, stored.sweep.name if stored and stored.sweep else None)
    site.target.release_all(run for run in planned.sweep.dropped if run.spec.sweep not in known)
    return note


def _finish(site: Site, planned: Plan, note: Note) -> dict[str, object]:
    if not pulumi.runtime.is_dry_run():
        note.replace(pending=False).write(site.project, site.stack)
        if planned.sweep.new and note.receipt.sweep:
            messages.announce_sweep(note.receipt.sweep.name)
    runs = [
        {"name": run.name, "target": site.location.target, "profile": run.profile, "commit": run.commit or ""}
        for run in note.receipt.runs
    ]
    return {
        "runs": runs,
        "run": runs[0]["name"] if len(runs) == 1 else None,
        "sweep": note.receipt.sweep.name if note.receipt.sweep else None,
        "receipt": str(note.receipt),
    }
