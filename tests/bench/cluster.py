"""In the test bed: launching a TrainJob, and how many requests `ps` makes."""

from support.counting import requests_of_ps
from support.teams import Member, make_platform
from sweeps import set_trials
from timing import UP, fresh, header, medians, ratio_row, row, seconds

CONFIG_MAP = """
import pulumi_kubernetes as kubernetes
kubernetes.core.v1.ConfigMap("one", metadata={"namespace": "default"}, data={"hello": "world"})
"""


def launching(rounds):
    with fresh("local", CONFIG_MAP) as bare, fresh("kubernetes") as platform:
        make_platform(platform)
        member = Member(platform, "ada", platform.namespace)
        member.set({"run.command": "sleep 600"})

        def up(stack):
            taken = seconds(stack, *UP)
            stack.destroy()
            return taken

        found = medians(rounds, floor=lambda: up(bare), ours=lambda: up(member))
    header("Measure", "Ours", "Beside", "Ratio")
    ratio_row("`up` for one TrainJob in a `run` stack", found["ours"], "one ConfigMap", found["floor"])


def counting():
    counts = (10, 100, 1000)
    header("Requests of `ps`", *(f"{count:,} runs" for count in counts))
    for target in ("kubernetes", "slurm", "batch"):
        with fresh(target) as stack:
            found = []
            for count in counts:
                set_trials(stack, count)
                stack.up()
                found.append(str(requests_of_ps(stack)))
            stack.destroy()
        row(target, *found)


def run(rounds):
    launching(rounds)
    counting()
