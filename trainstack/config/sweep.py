"""From a sweep's axes to its trials. Pure."""

import itertools
import math
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from pydantic import ValidationError

from ..errors import Findings, suggest
from ..identity import fingerprint
from .fields import explain
from .load import SETTINGS, RunRequest
from .models import RunConfig, SweepConfig

MAX_TRIALS = 10_000
MAX_COMBINATIONS = 100_000  # before `sweep.exclude`

Axes = dict[str, tuple[str, ...]]


@dataclass(frozen=True)
class Trial:
    request: RunRequest
    axes: dict[str, str]
    fingerprint: str


def _flat(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in section.items():
        yield from _flat(value, f"{prefix}{name}.") if isinstance(value, dict) else [(prefix + name, value)]


def axes_of(sweep: SweepConfig) -> Axes:
    given = sweep.model_dump(by_alias=True, exclude_defaults=True, exclude=set(SETTINGS))
    return dict(_flat(given))


def _parse(axis: str, text: str) -> RunConfig:
    """A run with this one key."""
    *sections, last = axis.split(".", 1 + axis.startswith("slurm."))
    nested: dict[str, Any] = {last: text}
    for section in reversed(sections):
        nested = {section: nested}
    return RunConfig.model_validate(nested)


def _over(base: Any, own: Any) -> Any:
    """Sections and mappings are merged, key by key."""
    if isinstance(own, dict):
        return {**base, **own}
    if base is None or not hasattr(own, "model_fields_set"):
        return own
    changes = {name: _over(getattr(base, name), getattr(own, name)) for name in own.model_fields_set}
    if changes.get("script") or changes.get("command"):
        changes = {"script": None, "command": None} | changes
    return base.model_copy(update=changes)


def _values(axes: Axes, findings: Findings) -> dict[str, dict[str, RunConfig]]:
    parsed: dict[str, dict[str, RunConfig]] = {axis: {} for axis in axes}
    for axis, text in ((name, one) for name in axes for one in axes[name]):
        try:
            parsed[axis][text] = _parse(axis, text)
        except ValidationError as error:
            for _, cause in explain(error):
                findings.add(f"sweep.{axis}", text, cause.what, cause.fix)
    return parsed


def _exclusion(
    rule: str, values: dict[str, dict[str, RunConfig]], findings: Findings
) -> dict[str, RunConfig]:
    """Values are compared as they are read, so 1h excludes 60m."""
    try:
        pairs = [word.partition("=") for word in shlex.split(rule)]
        for axis, _, _ in (pair for pair in pairs if pair[0] not in values):
            findings.add("sweep.exclude", rule, f"{axis} is no axis", suggest(axis, values))
            return {}
        wanted = {axis: _parse(axis, text) for axis, _, text in pairs}
    except ValueError:
        wanted = {}
    if not wanted or any(one not in values[axis].values() for axis, one in wanted.items()):
        findings.add(
            "sweep.exclude",
            rule,
            "it matches no trial",
            "write it like `profile=cpu env.SEED=1`, or remove it.",
        )
        return {}
    return wanted


def expand(base: RunRequest, sweep: SweepConfig, axes: Axes, findings: Findings) -> list[Trial]:
    """`axes` are the sweep's, with globs expanded. The budget is the sweep's, so it is no part of a trial."""
    count = math.prod(map(len, axes.values()))
    too_many = (
        "sweep",
        None,
        f"{count:,} combinations, and the limit is {MAX_TRIALS:,} trials",
        "split it up.",
    )
    if count > (MAX_COMBINATIONS if sweep.exclude else MAX_TRIALS):
        findings.add(*too_many)
        return []
    values = _values(axes, findings)
    rules = list(filter(None, (_exclusion(rule, values, findings) for rule in sweep.exclude)))
    banned = [
        {axis: {text for text, one in values[axis].items() if one == rule[axis]} for axis in rule}
        for rule in rules
    ]
    trials: dict[str, Trial] = {}
    start, keys = base.config.model_copy(update={"budget": None}), {axis: f"sweep.{axis}" for axis in axes}
    for texts in itertools.product(*values.values()):
        chosen = dict(zip(axes, texts, strict=True))
        if any(all(chosen[axis] in rule[axis] for axis in rule) for rule in banned):
            continue
        if len(trials) == MAX_TRIALS:
            findings.add(*too_many)
            return []
        profile = values["profile"][chosen["profile"]].profile if "profile" in axes else start.profile
        config, swept = start, keys
        if own := sweep.by_profile.get(profile):
            given = _flat(own.model_dump(by_alias=True, exclude_unset=True))
            config, swept = (
                _over(start, own),
                {name: f"sweep.byProfile.{profile}.{name}" for name, _ in given} | keys,
            )
        for axis, text in chosen.items():
            config = _over(config, values[axis][text])
        identity = fingerprint(config.identity())
        trials.setdefault(identity, Trial(replace(base, config=config, swept=swept), chosen, identity))
    return list(trials.values())
