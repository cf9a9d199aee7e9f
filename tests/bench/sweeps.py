"""In the test bed: a sweep's `up`, `ps`, `report` and `destroy`, beside one run's `up`."""

import statistics

from support.stacks import CLI
from timing import UP, fresh, header, row, seconds, seconds_and_peak

SIZES = {"local": (1000, 10_000), "slurm": (1000, 10_000), "kubernetes": (1000,), "batch": (1000,)}


def set_trials(stack, count):
    axes = {"sweep.env.A": range(count // 10), "sweep.env.B": range(10)}
    stack.set({key: ",".join(map(str, values)) for key, values in axes.items()})
    stack.set({"run.command": "sleep 600", "sweep.parallel": 2})


def view(stack, verb, rounds):
    taken = zip(*(seconds_and_peak(stack, CLI, verb) for _ in range(rounds)), strict=True)
    return "{:.1f} s, {:.0f} MB".format(*map(statistics.median, taken))


def run(rounds):
    header("Target", "Trials", "`up`", "Times one run's", "`ps`", "`report`", "`destroy`")
    for target, counts in SIZES.items():
        with fresh(target) as stack:
            stack.up()
            stack.set({"run.command": "sleep 600"})
            one = seconds(stack, *UP)
            stack.destroy()
        for count in counts:
            with fresh(target) as stack:
                stack.up()
                set_trials(stack, count)
                up = seconds(stack, *UP)
                views = [view(stack, verb, rounds) for verb in ("ps", "report")]
                destroy = seconds(stack, "pulumi", "destroy", *UP[2:])
            row(target, f"{count:,}", f"{up:.1f} s", f"{up / one:.1f}", *views, f"{destroy:.0f} s")
