"""Stops several runs at once."""

import sys
from concurrent.futures import ThreadPoolExecutor

from ..errors import TrainstackError
from ..spec import Status
from .session import Session

AT_ONCE = 16


def stop(session: Session, runs: list[Status]) -> None:
    """One that cannot be stopped keeps no other going."""

    def stop_one(run: Status) -> str | None:
        try:
            session.target_of(run).cancel(run.name, f"killed by {session.owner}")
        except TrainstackError as error:
            return f"{run.name}: {error}"
        sys.stdout.write(f"{run.name} is stopped. Its checkpoints stay in {run.checkpoint_dir}.\n")
        return None

    grace = max(run.spec.grace for run in runs)
    print(f"Stopping. A script has up to {grace}s to save a checkpoint.", file=sys.stderr)
    waiting_first = sorted(runs, key=lambda run: run.state == "running")  # or they would start in the gaps
    with ThreadPoolExecutor(AT_ONCE) as pool:
        failures = list(filter(None, pool.map(stop_one, waiting_first)))
    if failures:
        raise TrainstackError("\n".join(failures))
