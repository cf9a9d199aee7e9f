"""Which of a sweep's trials an update keeps, launches and drops."""

import fnmatch
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from ..code.selection import Selection
from ..config.load import RunRequest
from ..config.models import RunConfig, SweepConfig
from ..config.sweep import Axes, Trial, axes_of, expand
from ..errors import Findings, InvalidError
from ..model.identity import SWEEP, first_free, run_name, slug
from ..model.spec import FAILED, RunSpec, Status, TrialSpec
from ..targets.sweeper import SweepWork
from .receipt import SweepReceipt
from .resolve import resolve
from .site import Site
from .sweep_budget import share_budget

STEM_LENGTH = 20  # a trial's name adds its own digest to the sweep's


@dataclass(frozen=True)
class SweepPlan:
    receipt: SweepReceipt | None = None
    total: int = 0
    new: list[tuple[RunRequest, RunSpec]] = field(default_factory=list)
    kept: list[Status] = field(default_factory=list)
    dropped: list[Status] = field(default_factory=list)
    work: SweepWork | None = None  # None if there is nothing to do


def _matches(parts: list[str], pattern: list[str]) -> bool:
    """Whether a path matches a glob: * stops at a slash and skips dot files, and ** is any folders."""
    reached = {0}  # how many of the parts the pattern so far can have used
    for word in pattern:
        if word == "**":
            reached = set(range(min(reached, default=len(parts)), len(parts)))
            continue
        fitting = (at for at in reached if at < len(parts) and fnmatch.fnmatchcase(parts[at], word))
        reached = {at + 1 for at in fitting if word.startswith(".") or not parts[at].startswith(".")}
    return len(parts) in reached


def _scripts(base: RunRequest, axes: Axes, pinned: Axes, site: Site, findings: Findings) -> Axes:
    found: Axes = {}
    selection = Selection(base.config.include, base.config.ignore)
    for pattern in (one for one in axes.get("script", ()) if re.search(r"[*?[]", one)):
        repo, ref = (axes.get(key, (getattr(base.config, key),))[0] for key in ("repo", "ref"))
        try:
            files = pinned.get(pattern) or (
                site.stage(repo, ref, base.credentials, selection)[2].files if repo else ()
            )
        except InvalidError:  # each trial reports that
            continue
        wanted = pattern.strip().removeprefix("./").split("/")
        found[pattern] = tuple(
            sorted(one for one in files if one == pattern or _matches(one.split("/"), wanted))
        )
        if not found[pattern]:
            findings.add(
                "sweep.script", pattern, "it matches no file in the repo", "give it from the repo's root."
            )
    return found


def _expand(base: RunRequest, sweep: SweepConfig, scripts: Axes, findings: Findings) -> list[Trial]:
    axes = axes_of(sweep)
    if scripts:
        axes["script"] = tuple(
            dict.fromkeys(path for one in axes["script"] for path in scripts.get(one, (one,)))
        )
    return expand(base, sweep, axes, findings)


def trials_of(
    base: RunRequest, site: Site, earlier: SweepReceipt | None, findings: Findings
) -> tuple[list[Trial], SweepReceipt]:
    """The trials that the config asks for, and their receipt, which has no name yet."""
    sweep = site.config.sweep
    values = base.config.model_copy(update={"budget": None}).identity()
    pinned = earlier.scripts if earlier and earlier.base == values else {}
    scripts = _scripts(base, axes_of(sweep), pinned, site, findings)
    trials = _expand(base, sweep, scripts, findings)
    for profile in (
        sweep.by_profile.keys() - {trial.request.config.profile for trial in trials} if trials else ()
    ):
        findings.warn(f"sweep.byProfile.{profile} has no effect, since no trial uses that profile.")
    if not all(trial.request.config.repo or trial.request.config.command for trial in trials):
        findings.warn("Nothing is launched until run.repo or run.command is set.")
        trials = []
    for variable in sorted(
        {name for trial in trials for name in trial.request.config.env} & site.config.secrets.keys()
    ):
        findings.add(
            f"secrets.{variable}", None, "the sweep sets a variable of the same name", "remove one of them."
        )
    settings = sweep.model_dump(mode="json", by_alias=True, exclude_defaults=True)
    return trials, SweepReceipt(name="", base=values, settings=settings, scripts=scripts)


def _launched_before(earlier: SweepReceipt) -> set[str]:
    base = RunRequest(SWEEP, RunConfig.model_validate(earlier.base))
    return {
        one.fingerprint
        for one in _expand(base, SweepConfig.model_validate(earlier.settings), earlier.scripts, Findings())
    }


def sweep_name(site: Site, values: dict[str, object], taken: Collection[str]) -> str:
    readable = slug(str(values.get("name") or site.stack), STEM_LENGTH)
    return run_name(site.owner, site.stack, SWEEP, values | {"name": readable}, lambda name: name in taken)


def resolve_trials(
    trials: list[Trial],
    sweep: str,
    earlier: list[Status],
    site: Site,
    findings: Findings,
    stopping: Collection[str] | None,
) -> tuple[list[tuple[RunRequest, RunSpec]], set[Path]]:
    requests, specs, archives, taken = [], [], set(), {run.name for run in earlier}
    count = len(trials) + sum(run.live or bool(run.attempts) for run in earlier)
    for trial in trials:
        taken.add(name := first_free(f"{sweep}-{trial.fingerprint[:8]}", lambda one: one in taken))
        if resolved := resolve(trial.request, name, site, findings, stopping):
            requests.append(trial.request)
            own = TrialSpec(sweep=sweep, axes=trial.axes, count=count)
            specs.append(resolved[0].replace(id=SWEEP, trial=own, limits=None))
            archives.add(resolved[1])
    config = site.config
    budgets = {"sweep.budget": config.sweep.budget, "run.budget": config.run.budget}
    if budgets["run.budget"] is None:
        budgets["defaults.budget"] = config.defaults.budget
    if given := [(budget, key) for key, budget in budgets.items() if budget is not None]:
        specs = share_budget(min(given)[1], min(given)[0], earlier, specs, findings)
    return list(zip(requests, specs, strict=True)), set(filter(None, archives))


def plan_sweep(
    base: RunRequest | None,
    site: Site,
    own: list[Status],
    earlier: SweepReceipt | None,
    findings: Findings,
    stopping: Collection[str],
    forced: bool,
) -> SweepPlan:
    """Decide which trials to keep, launch and drop. `own` are the trials of all the stack's sweeps."""
    held = [run for run in own if not run.released]
    trials, receipt = trials_of(base, site, earlier, findings) if base else ([], None)
    if not (trials and receipt):
        return SweepPlan(dropped=held)
    wanted = set() if forced else {trial.fingerprint for trial in trials}
    name = next((run.spec.sweep for run in held if run.spec.fingerprint in wanted), None)
    ended = (
        earlier
        and not any(run.spec.sweep == earlier.name for run in held)
        and any(run.spec.sweep == earlier.name for run in own)
    )
    if not name and earlier and earlier.base == receipt.base and not (forced or ended):
        name = earlier.name
    if not name:
        taken = {run.spec.sweep or "" for run in site.known_runs.values()} | {earlier.name if earlier else ""}
        name = sweep_name(site, receipt.base, taken)
    same = earlier if earlier and earlier.name == name else None
    rerun = same is not None and same.settings.get("rerun", 0) != site.config.sweep.rerun
    ours = [run for run in own if run.spec.sweep == name]
    kept = [
        run
        for run in ours
        if not run.released and run.spec.fingerprint in wanted and not (rerun and run.state in FAILED)
    ]
    missing = {trial.fingerprint for trial in trials} - {run.spec.fingerprint for run in kept}
    if unrecorded := same and missing - {run.spec.fingerprint for run in ours if not run.released}:
        missing -= unrecorded & _launched_before(same)  # purged, or deleted by hand
    new, archives = resolve_trials(
        [one for one in trials if one.fingerprint in missing], name, ours, site, findings, stopping
    )
    if (
        len({spec.code for _, spec in new} - {run.spec.code for run in kept})
        and kept
        and not {"repo", "ref"} & axes_of(site.config.sweep).keys()
    ):
        findings.warn(f"The code has changed since {name} was launched. Its new trials get the present code.")
    staying = {run.name for run in kept}
    dropped = [run for run in held if run.name not in staying]
    work = SweepWork(
        sweep=name,
        scope=site.scope,
        new=tuple(spec for _, spec in new),
        archive_paths=tuple(map(str, archives)),
        drop=tuple(run.name for run in dropped if run.spec.sweep == name),
        parallel=site.config.sweep.parallel,
    )
    throttled = same is not None and same.settings.get("parallel") != work.parallel
    busy = work.new or work.drop or throttled or not all(run.submitted for run in kept)
    return SweepPlan(receipt.replace(name=name), len(trials), new, kept, dropped, work if busy else None)
