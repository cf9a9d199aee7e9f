"""What runs cost, and the cap on a stack's."""

import time
from collections.abc import Iterable, Mapping, Sequence

from ..errors import Findings
from ..model.spec import RunSpec, Status


def worst_case(spec: RunSpec) -> float | None:
    """Dollars if the run uses all its time. None if nothing bounds it."""
    if spec.price_per_hour == 0:
        return 0
    if spec.price_per_hour is None or spec.time_limit is None:
        return None
    return spec.price_per_hour * spec.time_limit / 3600


def seconds_run(run: Status) -> float:
    now = run.ended or time.time()
    return max(0.0, sum(attempt.get("ended", now) - attempt["started"] for attempt in run.attempts))


def spent(run: Status) -> float | None:
    price = run.spec.price_per_hour
    return None if price is None else round(price * seconds_run(run) / 3600, 4)


def check_caps(
    caps: Mapping[str, float], new: Sequence[RunSpec], others: Iterable[Status], findings: Findings
) -> None:
    live = [run.spec for run in others if run.live]
    for key, cap in caps.items():
        _check_cap(key, cap, live, new, findings)


def _check_cap(
    key: str, cap: float, live: Sequence[RunSpec], new: Sequence[RunSpec], findings: Findings
) -> None:
    """Refuse new runs that could take the worst case past a cap. An earlier unbounded run is left out."""
    for spec in {one.sweep or one.name: one for one in new if worst_case(one) is None}.values():
        fix = "give the run a timeout or a budget" + (
            "" if spec.price_per_hour else ", and its profile a price"
        )
        findings.add(key, f"{cap:g}", f"nothing bounds what {spec.sweep or spec.name} can cost", f"{fix}.")
    costs = {spec.name: worst_case(spec) or 0 for spec in (*live, *new)}
    if new and round(sum(costs.values()), 2) > cap:
        shares = ", ".join(f"{name} ${cost:.2f}" for name, cost in list(costs.items())[:5])
        shares += f" and {len(costs) - 5} more" * (len(costs) > 5)
        what = f"the stack's live and new runs can cost ${sum(costs.values()):.2f} ({shares})"
        findings.add(
            key, f"{cap:g}", what, "lower a run's timeout or budget, wait for one to end, or raise this."
        )
