"""In the test bed: how soon a stage follows its input, and what a thousand waiting runs cost `up`."""

import itertools
import statistics

import yaml
from sweeps import set_trials
from timing import UP, fresh, header, row, seconds

STAMP = 'sleep 3; date +%s.%N >> "$TRAIN_DATA_DIR/ends"'
MANY = 1000


def delay(target, rounds):
    """From the last line of one stage's script to the first of the next."""
    with fresh(target) as stack:
        stack.set(
            {"defaults.command": f'date +%s.%N >> "$TRAIN_DATA_DIR/starts"; {STAMP}', "runs.s0.name": "s"}
        )
        stack.set({f"runs.s{new}.after": f"s{old}" for old, new in itertools.pairwise(range(rounds + 2))})
        stack.up()
        stack.cli("wait")
        starts, ends = ((stack.data / name).read_text().split() for name in ("starts", "ends"))
        stack.destroy()
    delays = [float(start) - float(end) for end, start in zip(ends[1:], starts[2:], strict=False)]
    return f"{statistics.median(delays):.1f} s", f"{max(delays):.1f} s"


def set_waiting(stack):
    content = yaml.safe_load(stack.file.read_text())
    runs = {"a": {"name": "a"}} | {f"r{number}": {"after": "a"} for number in range(MANY)}
    content["config"] = content.get("config", {}) | {
        "trainstack:runs": runs,
        "trainstack:defaults.command": "sleep 600",
    }
    stack.file.write_text(yaml.safe_dump(content))


def set_trials_beside_a_run(stack):
    set_trials(stack, MANY)
    stack.set({"runs.a.command": "sleep 600"})


def up(target, configure):
    with fresh(target) as stack:
        stack.up()
        configure(stack)
        taken = seconds(stack, *UP)
        stack.destroy()
    return taken


def run(rounds):
    header("Target", "A stage follows after", "At most", "`up`, 1,000 waiting runs", "`up`, 1,000 trials")
    for target in ("local", "kubernetes", "slurm"):
        ups = (f"{up(target, configure):.1f} s" for configure in (set_waiting, set_trials_beside_a_run))
        row(target, *delay(target, rounds), *ups)
