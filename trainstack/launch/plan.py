"""Which runs an update keeps, which it launches, and which it must refuse to stop."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..code.stage import moved_on
from ..config.load import RunRequest
from ..errors import Findings, TrainstackError
from ..identity import fingerprint, run_name
from ..spec import RunSpec, Status
from ..targets import Target, open_target
from .receipt import Receipt, RunReceipt
from .resolve import resolve
from .site import Site


@dataclass(frozen=True)
class Launch:
    """A run that the stack holds after the update."""

    request: RunRequest
    receipt: RunReceipt
    spec: RunSpec | None  # None once a kept run's record has been deleted by hand
    archive: Path | None = None
    new: bool = False
    to_submit: bool = False  # new, or left unsubmitted by an interrupted update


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


def _held(site: Site, earlier: Receipt | None) -> list[Held]:
    """The target knows runs that a failed update left out of the outputs; the outputs know deleted ones."""
    held = {
        run.name: Held(RunReceipt.of(run.spec), run, site.target, in_outputs=False)
        for run in site.target.runs(site.scope)
        if not run.released
    }
    if earlier:
        target = site.target if earlier.location.same_place(site.location) else open_target(earlier.location)
        for receipt in earlier.runs:
            status = held[receipt.name].status if receipt.name in held else target.observe(receipt.name)
            if not (status and status.released):
                held[receipt.name] = Held(receipt, status, target, in_outputs=True)
    return list(held.values())


def _keep(request: RunRequest, held: Held, site: Site, findings: Findings) -> Launch:
    status = held.status
    if status is None:
        return Launch(request, held.receipt, None)
    spec = status.spec
    changes = [moved_on(spec.code, request.credentials)] if spec.code else []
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


def _refusal(held: Held, cause: str, instead: str) -> str:
    name = held.receipt.name
    state = held.status.state if held.status else "live"
    return (
        f"This update would stop {name}, which is {state}: {cause}. The ways on:\n"
        f"  wait for it:  trainstack wait {name}\n"
        f"  kill it:      trainstack kill {name}\n"
        f"  {instead}"
    )


def _guard(
    site: Site, kept: list[Held], dropped: list[Held], wanted: set[str], may_stop: Collection[str]
) -> None:
    refusals = []
    for held in dropped:
        if held.live and held.receipt.name not in may_stop:
            cause = "its config has changed" if held.receipt.id in wanted else "its config is gone"
            if held.target is not site.target:
                cause = f"the stack would leave {held.target.location}"
            instead = (
                "keep it:      put its keys back, and add the new run as runs.<id>.*\n"
                f"  replace it:   pulumi config set run.replace {held.receipt.name}"
            )
            refusals.append(_refusal(held, cause, instead))
    provided = site.layout.provides() if site.layout else set()
    for held in kept:
        pod = held.status.spec.pod if held.status else None
        if held.live and pod and (lost := [need for need in pod.needs if need not in provided]):
            refusals.append(
                _refusal(held, f"it removes {' and '.join(lost)}", "keep it:      undo that change")
            )
    if refusals:
        raise TrainstackError("\n".join(refusals))


def plan(
    requests: Sequence[RunRequest],
    site: Site,
    earlier: Receipt | None,
    findings: Findings,
    *,
    may_stop: Collection[str] = (),
    forced: Collection[str] = (),
    only_requested: bool = False,
) -> Plan:
    """`may_stop` holds names of runs, and `forced` the ids that Pulumi was told to replace.

    Config mistakes are added to `findings`. If there is none, a live run in danger raises an error.
    """
    wanted = {request.id for request in requests}
    held = [one for one in _held(site, earlier) if one.receipt.id in wanted or not only_requested]
    names = {one.receipt.name for one in held}
    launches, kept = [], []
    for request in requests:
        values = request.config.identity()
        same = (
            one
            for one in held
            if (one.receipt.id, one.receipt.fingerprint, one.target)
            == (request.id, fingerprint(values), site.target)
        )
        match = None if request.id in forced else next(same, None)
        if match:
            kept.append(match)
            launches.append(_keep(request, match, site, findings))
            continue
        name = run_name(
            site.owner,
            site.stack,
            request.id,
            values,
            lambda one: one in names or bool(site.target.observe(one)),
        )
        if resolved := resolve(request, name, site, findings):
            launches.append(Launch(request, RunReceipt.of(resolved[0]), *resolved, new=True, to_submit=True))
    dropped = [one for one in held if one not in kept]
    if not findings.problems:
        consented = {*may_stop, *(one.receipt.name for one in held if one.receipt.id in forced)}
        _guard(site, kept, dropped, wanted, consented)
    return Plan(launches, dropped)
