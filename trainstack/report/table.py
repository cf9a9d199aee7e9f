"""A report's rows and columns. Pure."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import TrainstackError, suggest
from ..launch.cost import seconds_run, spent
from ..runner.files import Json
from ..spec import Status

OWN = ("state", "profile", "instance_type", "seconds", "cost", "per_dollar", "commit", "reason")
LOWER_IS_BETTER = r"(?i)loss|err|latency|time|seconds|cost|perplexity|ppl|mse|mae|wer"
USUAL_GOALS = ("per_dollar", "accuracy", "throughput", "loss")
MOST_WARNINGS = 10


@dataclass(frozen=True)
class Goal:
    metric: str
    direction: str  # "min" or "max"

    def score(self, row: Json) -> float | None:
        """Higher is better. Only a run that succeeded has one."""
        value = row.get(self.metric)
        if row["state"] != "succeeded" or isinstance(value, bool) or not isinstance(value, int | float):
            return None
        return value if self.direction == "max" else -value


@dataclass(frozen=True)
class Report:
    title: str
    axes: list[str]
    metrics: list[str]
    rows: list[Json]
    curves: dict[str, Json]  # by run, then by metric
    goal: Goal | None
    asked: list[str]  # the columns that were sorted or judged by
    warnings: list[str]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(["name", *self.axes, *OWN[:5], *self.metrics, *OWN[5:]]))

    @property
    def best(self) -> Json | None:
        scores = [
            (score, row) for row in self.rows if self.goal and (score := self.goal.score(row)) is not None
        ]
        return max(scores, key=lambda pair: pair[0])[1] if scores else None

    def json_rows(self) -> list[Json]:
        best = self.best
        return [
            {
                "name": row["name"],
                **{key: row.get(key) for key in OWN},
                "axes": {axis: row[axis] for axis in self.axes if axis in row},
                "metrics": {key.removeprefix("metric."): row[key] for key in self.metrics if key in row},
                "best": row is best,
            }
            for row in self.rows
        ]


def _instance_type(run: Status) -> str:
    """What the run found itself on, or else what it could have got."""
    seen = [attempt["machine"] for attempt in run.attempts if attempt.get("machine")]
    return "/".join(dict.fromkeys(seen or run.spec.instance_types)) or run.spec.target


def _row(run: Status, metrics: Mapping[str, Any], throughput: str) -> Json:
    spec, rate = run.spec, metrics.get(throughput)
    price = spec.price_per_hour
    return {
        "name": run.name,
        "profile": spec.profile,
        **(spec.trial.axes if spec.trial else {}),
        "state": run.state,
        "instance_type": _instance_type(run),
        "seconds": round(seconds_run(run), 1),
        "cost": spent(run),
        "per_dollar": rate * 3600 / price if price and isinstance(rate, int | float) else None,
        "commit": spec.commit,
        "reason": run.reason,
    }


def _column(flag: str, text: str, columns: Sequence[str], words: tuple[str, str]) -> tuple[str, str | None]:
    name, _, word = text.rpartition(":")
    name, word = (name, word.lower()) if word.lower() in words else (text, "")
    found = next((one for one in (name, f"env.{name}", name.lower()) if one in columns), None)
    if found is None:
        raise TrainstackError(f"{flag} {text}: the report has no such column; {suggest(name, columns)}")
    return found, word or None


def _order(value: object) -> tuple[int, float, str]:
    """Axes are text, but 8 belongs before 16."""
    try:
        return 0, float(str(value)), ""
    except ValueError:
        return 1, 0, str(value)


def _skipped(name: str, found: Json) -> str:
    lines = ", ".join(map(str, found["lines"])) + ", ..." * (found["skipped"] > len(found["lines"]))
    return f"{name}: skipped line {lines} of its metrics, as torn, not a JSON object, or holding NaN."


def build_report(
    title: str,
    runs: Sequence[Status],
    gathered: Mapping[str, Json],
    *,
    sort: str | None = None,
    best: str | None = None,
    throughput: str = "throughput",
) -> Report:
    """`gathered` is from runner.gather. Texts come from the record instead, where secrets are masked."""
    axes = list(dict.fromkeys(axis for run in runs if run.spec.trial for axis in run.spec.trial.axes))
    reserved, rows = {"name", *axes, *OWN}, []
    names: dict[str, None] = {}
    for run in runs:
        texts = {key: one for key, one in run.metrics.items() if isinstance(one, str | bool | list | dict)}
        metrics = {
            key: json.dumps(one) if isinstance(one, list | dict) else one for key, one in texts.items()
        }
        metrics |= gathered.get(run.name, {}).get("last", {})
        own = {f"metric.{key}" if key in reserved else key: value for key, value in metrics.items()}
        rows.append(_row(run, metrics, throughput) | own)
        names |= dict.fromkeys(own)
    columns, asked = ["name", *axes, *OWN, *names], []
    metric = next((one for one in USUAL_GOALS if any(row.get(one) is not None for row in rows)), None)
    direction = None
    if best:
        metric, direction = _column("--best", best, columns, ("min", "max"))
    goal = (
        Goal(metric, direction or ("min" if re.search(LOWER_IS_BETTER, metric) else "max"))
        if metric
        else None
    )
    if sort:
        column, word = _column("--sort", sort, columns, ("asc", "desc"))
        filled = sorted(
            (row for row in rows if row.get(column) is not None),
            key=lambda row: _order(row[column]),
            reverse=word == "desc",
        )
        rows, asked = filled + [row for row in rows if row.get(column) is None], [column]
    warnings = [_skipped(name, found) for name, found in gathered.items() if found["skipped"]]
    warnings[MOST_WARNINGS:] = [f"{len(warnings) - MOST_WARNINGS} more runs have such lines."] * (
        len(warnings) > MOST_WARNINGS
    )
    curves = {name: found["curves"] for name, found in gathered.items() if found["curves"]}
    return Report(title, axes, list(names), rows, curves, goal, [*asked, *filter(None, [metric])], warnings)
