"""`tpe` with `asha` beside a grid of 64, on the spirals of examples/pipeline, on `local`."""

import json
import statistics
import subprocess
import sys

from support.repos import ROOT
from timing import fresh, header, row

EXAMPLE = ROOT / "examples" / "pipeline"
RANGES = {"lr": (0.001, 1), "scale": (0.3, 30)}
TRIALS, SEEDS = 28, 5


def sweep(stack, keys):
    """The best trial, and how many epochs all have trained."""
    stack.launch(keys | {f"sweep.{key}": one for key, one in {"goal": "loss:min", "parallel": 2}.items()})
    stack.cli("wait")
    trials = stack.status(stack.outputs()["sweep"])
    return next(one for one in trials if one["best"]), sum(one["metrics"].get("epoch", 0) for one in trials)


def noise(stack, axes):
    """The results of these values with other seeds of the training itself."""
    flags = [f"--{axis.removeprefix('params.')}={value}" for axis, value in axes.items()]
    for seed in range(10):
        command = [sys.executable, EXAMPLE / "train.py", stack.tmp / "data", *flags, f"--seed={seed}"]
        lines = subprocess.check_output(command, cwd=stack.tmp, text=True).splitlines()
        yield min(float(line.split()[-1]) for line in lines)


def run(_rounds):
    with fresh("local") as stack:
        subprocess.run(
            [sys.executable, EXAMPLE / "prepare.py"], cwd=stack.tmp, check=True, capture_output=True
        )
        pattern = r"epoch (?P<epoch>\d+): validation loss (?P<loss>\S+)"
        stack.set({"run.repo": EXAMPLE, "run.args": stack.tmp / "data", "run.metrics.pattern": pattern})
        grid = {
            f"sweep.params.{name}": json.dumps(
                [f"{low * (high / low) ** (step / 7):.4g}" for step in range(8)]
            )
            for name, (low, high) in RANGES.items()
        }
        best, whole = sweep(stack, grid)
        spread = statistics.stdev(noise(stack, best["axes"]))
        header("Search", "Best validation loss", "Epochs", "Of the grid's")
        row("a grid of 64", f"{best['result']:.4f} ± {spread:.4f}", f"{whole:,}", "")
        search = {f"sweep.params.{name}": f"loguniform{ends}" for name, ends in RANGES.items()}
        search |= {
            "sweep.search": "tpe",
            "sweep.prune": "asha",
            "sweep.trials": TRIALS,
            "run.params.pause": 0.3,
        }
        for seed in range(SEEDS):
            best, epochs = sweep(stack, search | {"sweep.seed": seed})
            row(
                f"{TRIALS} trials, seed {seed}",
                f"{best['result']:.4f}",
                f"{epochs:,}",
                f"{epochs / whole:.0%}",
            )
