"""What runs cost, and the cap on a stack's."""

from collections.abc import Sequence

from ..errors import Findings
from ..hardware.profile import describe
from ..spec import RunSpec
from ..units import show_seconds


def worst_case(spec: RunSpec) -> float | None:
    """Dollars if the run uses all its time. None if nothing bounds it."""
    if spec.price_per_hour == 0:
        return 0
    if spec.price_per_hour is None or spec.time_limit is None:
        return None
    return spec.price_per_hour * spec.time_limit / 3600


def _estimate(spec: RunSpec) -> str:
    if spec.price_per_hour is None:
        return "Its profile has no price_per_hour."
    rate = f"It costs {'at most' if spec.spot else 'about'} ${spec.price_per_hour:.2f} an hour"
    worst = worst_case(spec)
    if worst is None or spec.time_limit is None:
        return f"{rate}, ${spec.price_per_hour * 24:.0f} a day, with no timeout or budget to end it."
    return f"{rate}, and ${worst:.2f} at worst, over {show_seconds(spec.time_limit, 2)}."


def describe_launch(spec: RunSpec) -> str:
    what = (spec.script or ("a shell" if spec.idle_limit else "its command")) + (
        f" from {spec.code}" if spec.code else ""
    )
    if spec.target == "local":
        return f"Will launch {spec.name}: {what}, on this machine."
    where = f"{spec.nodes} x {spec.profile} ({describe(spec.cpu, spec.memory, spec.gpus)})"
    return f"Will launch {spec.name}: {what}, on {where}.\n{_estimate(spec)}"


def check_cap(
    cap: float, whose: str, live: Sequence[RunSpec], new: Sequence[RunSpec], findings: Findings
) -> None:
    """A run that was launched without a bound, before there was a cap, is left out."""
    key = f"{whose}budget"
    for spec in new:
        if worst_case(spec) is None:
            fix = "give the run a timeout or a budget" + (
                "" if spec.price_per_hour else ", and its profile a price"
            )
            findings.add(key, f"{cap:g}", f"nothing bounds what {spec.name} can cost", f"{fix}.")
    costs = {spec.name: worst_case(spec) or 0 for spec in (*live, *new)}
    if new and round(sum(costs.values()), 2) > cap:
        shares = ", ".join(f"{name} ${cost:.2f}" for name, cost in costs.items())
        what = f"the stack's live and new runs can cost ${sum(costs.values()):.2f} ({shares})"
        findings.add(
            key, f"{cap:g}", what, "lower a run's timeout or budget, wait for one to end, or raise this."
        )
