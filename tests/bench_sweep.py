"""Times a sweep's `up`, `ps` and `report` beside one run's `up`. It asserts nothing.

python -m testbed -- python tests/bench_sweep.py local:1000,10000 slurm:1000 kubernetes:1000 batch:1000
"""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from support.aws import Moto
from support.batch import BatchStack
from support.slurm import SlurmStack
from support.stacks import CLI, KubernetesStack, LocalStack

UP = ("pulumi", "up", "--yes", "--skip-preview", "--non-interactive")
KINDS = {"local": LocalStack, "slurm": SlurmStack, "kubernetes": KubernetesStack}


@contextlib.contextmanager
def fresh(target):
    with contextlib.ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        os.environ.update(PULUMI_HOME=str(folder / "pulumi"), TRAINSTACK_HOME=str(folder / "home"))
        if target == "batch":
            aws = cleanup.enter_context(Moto())
            os.environ.update(aws.env)
            stack = BatchStack(folder, aws)
            stack.holder.no_instances = True
        else:
            stack = KINDS[target](folder)
        cleanup.callback(stack.clean_up)
        stack.up()
        stack.set({"run.command": "sleep 600"})
        yield stack


def measure(stack, *command):
    """Seconds, and the peak memory of its largest process in MB."""
    with tempfile.NamedTemporaryFile("r") as peak:
        started = time.monotonic()
        timed = [sys.executable, "-S", "-c", PEAK, peak.name, *command]
        subprocess.run(
            timed, cwd=stack.root, env=os.environ | stack.env, stdout=subprocess.DEVNULL, check=True
        )
        return time.monotonic() - started, int(peak.read()) / 1024


PEAK = """
import os, sys
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
open(sys.argv[1], "w").write(str(usage.ru_maxrss))
sys.exit(bool(status))
"""


def median(stack, *command):
    return [
        statistics.median(values)
        for values in zip(*(measure(stack, *command) for _ in range(3)), strict=True)
    ]


os.environ.update(
    PULUMI_CONFIG_PASSPHRASE="bench",
    PULUMI_SKIP_UPDATE_CHECK="true",
    PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION="true",
    AWS_EC2_METADATA_DISABLED="true",
)
print("| Target | Trials | `up` | Times one run's | `ps` | `report` | `destroy` |")
print("|---" * 7 + "|")
for target, _, counts in (word.partition(":") for word in sys.argv[1:]):
    with fresh(target) as stack:
        one = measure(stack, *UP)[0]
        stack.destroy()
    for count in map(int, counts.split(",")):
        with fresh(target) as stack:
            axes = {"sweep.env.A": range(count // 50), "sweep.env.B": range(50)}
            stack.set(
                {key: ",".join(map(str, values)) for key, values in axes.items()} | {"sweep.parallel": 2}
            )
            up = measure(stack, *UP)[0]
            views = " | ".join(
                "{:.1f} s, {:.0f} MB".format(*median(stack, CLI, verb)) for verb in ("ps", "report")
            )
            destroy = measure(stack, "pulumi", "destroy", *UP[2:])[0]
            print(
                f"| {target} | {count:,} | {up:.1f} s | {up / one:.1f} | {views} | {destroy:.0f} s |",
                flush=True,
            )
