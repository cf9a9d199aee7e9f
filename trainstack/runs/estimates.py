"""What a preview says will be launched, and what that and the idle platform cost."""

from collections.abc import Sequence

from ..hardware.profile import describe
from ..model.spec import RunSpec
from ..model.traits import traits_of
from ..model.units import show_seconds
from .cost import worst_case


def _estimate(spec: RunSpec) -> str:
    if spec.price_per_hour is None:
        return "Its profile has no price_per_hour."
    rate = f"It costs {'at most' if spec.spot else 'about'} ${spec.price_per_hour:.2f} an hour"
    worst = worst_case(spec)
    if worst is None or spec.time_limit is None:
        return f"{rate}, ${spec.price_per_hour * 24:.0f} a day, with no timeout or budget to end it."
    return f"{rate}, and ${worst:.2f} at worst, over {show_seconds(spec.time_limit, 2)}."


def describe_price(spec: RunSpec) -> str | None:
    return _estimate(spec) if spec.price_per_hour else None


def describe_launch(spec: RunSpec) -> str:
    what = (spec.script or ("a shell" if spec.idle_limit else "its command")) + (
        f" from {spec.code}" if spec.code else ""
    )
    if traits_of(spec.target).this_machine:
        return f"Will launch {spec.name}: {what}, on this machine."
    where = f"{spec.nodes} x {spec.profile} ({describe(spec.cpu, spec.memory, spec.gpus)})"
    return f"Will launch {spec.name}: {what}, on {where}.\n{_estimate(spec)}"


def describe_trials(specs: Sequence[RunSpec], total: int, shown: int = 20) -> str:
    def line(spec: RunSpec) -> str:
        axes, worst = spec.trial.axes if spec.trial else {}, worst_case(spec)
        return (
            "  " + "  ".join(f"{axis}={axes[axis]}" for axis in axes) + (f"  (${worst:.2f})" if worst else "")
        )

    lines = [
        f"Will launch {len(specs)} of the {total} trials of {specs[0].sweep}:",
        *map(line, specs[:shown]),
    ]
    lines += [f"  and {len(specs) - shown} more"] * (len(specs) > shown)
    costs, hourly = [worst_case(spec) for spec in specs], sum(spec.price_per_hour or 0 for spec in specs)
    if hourly and None in costs:
        lines.append(
            f"All at once, they cost about ${hourly:.2f} an hour, with no timeout or budget to end them."
        )
    elif hourly:
        lines.append(f"Together they cost ${sum(filter(None, costs)):.2f} at worst.")
    return "\n".join(lines)
