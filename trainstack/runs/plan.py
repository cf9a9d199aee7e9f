"""Which runs an update keeps, which it launches, and which it must refuse to stop."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..code.selection import Selection
from ..code.stage import moved_on
from ..config.load import RunRequest
from ..errors import Findings
from ..model.identity import SWEEP, fingerprint, run_name
from ..model.spec import RunSpec, Status
from ..targets import Target, open_target
from . import cost, guard, limits
from .receipt import Receipt, RunReceipt
from .resolve import resolve
from .site import Site
from .sweep_plan import SweepPlan, plan_sweep

SOLE_LAUNCH = "TRAINSTACK_SOLE_LAUNCH"  # how `trainstack launch` tells the program which run it has added


@dataclass(frozen=True)
class Launch:
    """A run that the stack holds after the update."""

    request: RunRequest
    receipt: RunReceipt
    spec: RunSpec | None  # None once a kept run's record has been deleted by hand
    archive: Path | None = None
    new: bool = False
    to_submit: bool = False  # new, or left unsubmitted by an interrupted update
    new_limits: bool = False  # it is live, and the spec has a timeout or budget that the run has yet to get


@dataclass(frozen=True)
class Held:
    """A run that the stack holds before the update."""

    receipt: RunReceipt
    status: Status | None
    target: Target
    in_outputs: bool

    @property
    def live(self) -> bool:
        return self.status is not None and self.status.live and self.status.submitted


@dataclass(frozen=True)
class Plan:
    launches: list[Launch]
    dropped: list[Held]
    sweep: SweepPlan


def _held(site: Site, runs: list[Status], earlier: Receipt | None) -> list[Held]:
    """The stack's runs: the target knows those that a failed update missed, and the receipt deleted ones."""
    held = {
        run.name: Held(RunReceipt.of(run.spec), run, site.target, in_outputs=False)
        for run in runs
        if not (run.released or run.spec.is_direct or run.spec.trial)
    }
    if earlier:
        target = site.target if earlier.location.same_place(site.location) else open_target(earlier.location)
        for receipt in earlier.runs:
            status = held[receipt.name].status if receipt.name in held else target.observe(receipt.name)
            if status and status.spec.scope != site.scope:  # it was purged, and another stack has its name
                status = None
            # An update that changed its limits may have failed halfway, or have left the run out.
            own = RunReceipt.of(status.spec) if status else receipt
            if not (status and status.released):
                held[receipt.name] = Held(own, status, target, in_outputs=True)
    return list(held.values())


def _keep(request: RunRequest, held: Held, site: Site, findings: Findings) -> Launch:
    status = held.status
    if status is None:
        return Launch(request, held.receipt, None)
    spec, selection = status.spec, Selection(request.config.include, request.config.ignore)
    changes = [moved_on(spec.code, request.credentials, selection)] if spec.code else []
    profile = site.library.get(spec.profile, "", Findings())
    if profile and profile.digest != spec.profile_digest:
        changes.append(f"profile {spec.profile} has changed")
    if any(changes):
        again = f"pulumi config set {request.key('attempt')} {request.config.attempt + 1} && pulumi up"
        findings.warn(
            f"{' and '.join(filter(None, changes))} since {spec.name} was launched. "
            f"That run ({status.state}) stays as it is. To run it again: {again}"
        )
    return Launch(request, held.receipt, spec, to_submit=not status.submitted and not held.in_outputs)


def _change_limits(request: RunRequest, run: Status, site: Site, findings: Findings) -> Launch:
    spec = limits.with_limits(run, request, site.target, findings)
    spec = spec.replace(fingerprint=fingerprint(request.config.identity()))
    return Launch(request, RunReceipt.of(spec), spec, new_limits=True)


def _dropping(held: Held, site: Site, wanted: set[str]) -> str | None:
    if not (held.live and held.status):
        return None
    cause = "its config has changed" if held.receipt.id in wanted else "its config is gone"
    if held.receipt.id in wanted and held.status.spec.limits is None:
        cause += f", and it {limits.TOO_OLD}"
    if held.target is not site.target:
        cause = f"the stack would leave {held.target.location}"
    return guard.refusal(
        held.status,
        cause,
        "keep it:      put its keys back, and add the new run as runs.<id>.*",
        f"replace it:   pulumi config set run.replace {held.receipt.name}",
    )


def plan(
    requests: Sequence[RunRequest],
    site: Site,
    earlier: Receipt | None,
    findings: Findings,
    *,
    may_stop: Collection[str] = (),
    forced: Collection[str] = (),
    only_requested: bool = False,
    sole_launch: str | None = None,
    swept: RunRequest | None = None,
) -> Plan:
    """`may_stop` holds names of runs, and `forced` the ids that Pulumi was told to replace.
    With the id `sole_launch`, every other run stays as it is, launched or not, whatever its config.

    Config mistakes are added to `findings`. If there is none, a live run in danger raises an error.
    """
    wanted = {request.id for request in requests}
    guard.check_platform_stays(site, earlier)
    moved = earlier is not None and not earlier.location.same_place(site.location)
    if earlier and earlier.has_storage:
        (open_target(earlier.location) if moved else site.target).require_storage()
    runs = site.target.runs(site.scope)
    every = _held(site, runs, earlier)
    held = [one for one in every if one.receipt.id in wanted or not only_requested]
    names = {one.receipt.name for one in held}
    may_stop = () if sole_launch else may_stop
    consented = {*may_stop, *(one.receipt.name for one in held if one.receipt.id in forced)}
    matches: dict[str, Held] = {}
    extended: dict[str, Status] = {}
    siblings: dict[str, str] = {}
    for request in requests:
        values = request.config.identity()
        same = (
            one
            for one in held
            if (one.receipt.id, one.receipt.fingerprint, one.target)
            == (request.id, fingerprint(values), site.target)
        )
        match = None if request.id in forced else next(same, None)
        if sole_launch not in (None, request.id):
            match = match or next((one for one in held if one.receipt.id == request.id), None)
            if not match:
                continue
        elif not match:
            alike = (
                one
                for one in held
                if (one.receipt.id, one.target) == (request.id, site.target)
                and one.receipt.name not in consented
                and one.live
                and one.status
                and limits.differs_only_in_limits(one.status, request.config)
            )
            if (match := next(alike, None)) and match.status:
                extended[request.id] = match.status
        if match:
            matches[request.id] = match
        siblings[request.id] = (
            match.receipt.name
            if match
            else run_name(
                site.owner,
                site.stack,
                request.id,
                values,
                lambda one: one in names or bool(site.target.observe(one)),
            )
        )
    launches, kept = [], list(matches.values())
    for request in (replace(one, siblings=siblings) for one in requests if one.id in siblings):
        if request.id in extended:
            launches.append(_change_limits(request, extended[request.id], site, findings))
        elif request.id in matches:
            launches.append(_keep(request, matches[request.id], site, findings))
        elif resolved := resolve(request, siblings[request.id], site, findings, consented):
            launches.append(Launch(request, RunReceipt.of(resolved[0]), *resolved, new=True, to_submit=True))
    dropped = [one for one in held if one not in kept]
    staying = [one.status for one in every if one.status and one not in dropped]
    staying += (run for run in runs if run.spec.is_direct)
    trials = [run for run in runs if run.spec.trial]
    before = earlier.sweep if earlier and not moved else None
    if sole_launch or only_requested:
        sweep = SweepPlan(before, kept=trials)
    else:
        sweep = plan_sweep(
            swept and replace(swept, siblings=siblings),
            site,
            trials,
            before,
            findings,
            consented,
            SWEEP in forced,
        )
    behind = open_target(earlier.location).runs(site.scope) if earlier and moved else []
    left = [*sweep.dropped, *(run for run in behind if run.spec.trial)]
    stranded = [run for run in behind if run.spec.is_direct and run.live and run.name not in consented]
    staying += sweep.kept
    new = [*(one.spec for one in launches if one.new and one.spec), *(spec for _, spec in sweep.new)]
    new += (
        one.spec
        for one in launches
        if one.new_limits and one.spec and limits.can_cost_more(extended[one.request.id].spec, one.spec)
    )
    cost.check_caps(site.caps, new and [*site.planned, *new], staying, findings)
    site.planned.extend(new)
    if not findings.problems:
        staying += guard.guests(site, earlier)
        unwanted = [one for one in dropped if one.receipt.name not in consented]
        guard.raise_refusals(
            [
                *(_dropping(one, site, wanted) for one in unwanted),
                *(guard.refusal(one, "the stack would leave its place") for one in stranded),
                *(guard.lost_needs(one, site) for one in staying),
                None if SWEEP in forced else guard.dropped_trials(left, consented),
            ]
        )
    return Plan(launches, dropped, sweep)
