"""What the program says in Pulumi's output."""

import contextlib
from collections.abc import Iterator

import pulumi

from trainstack.errors import Findings, TrainstackError
from trainstack.hardware.profile import describe
from trainstack.spec import RunSpec


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Pulumi prints a RunError without a traceback."""
    try:
        yield
    except TrainstackError as error:
        raise pulumi.RunError(str(error)) from None


def report(findings: Findings) -> None:
    for warning in findings.warnings:
        pulumi.log.warn(warning)
    findings.raise_problems()


def preview(spec: RunSpec) -> None:
    what = f"{spec.script or 'its command'}" + (f" from {spec.code}" if spec.code else "")
    where = f"{spec.nodes} x {spec.profile} ({describe(spec.cpu, spec.memory, spec.gpus)})"
    pulumi.log.info(f"Will launch {spec.name}: {what}, on {where if spec.pod else 'this machine'}.")


def announce(spec: RunSpec, job: pulumi.Resource) -> None:
    pulumi.log.info(
        f"Launched {spec.name}.\n"
        f"  follow it:  trainstack logs -f {spec.name}\n"
        f"  check it:   trainstack status {spec.name}\n"
        f"  stop it:    trainstack kill {spec.name}   (or: pulumi destroy)",
        job,
    )
