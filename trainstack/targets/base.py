"""The verbs that every target offers."""

import contextlib
import os
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, TypeVar

from ..errors import TrainstackError, UnreadableRecordError
from ..location import Location
from ..runner.files import Json
from ..spec import RunSpec, Status
from .capacity import Capacity
from .store import Store
from .sweeper import Sweeper

Record = TypeVar("Record")

RELEASED = "its stack destroyed or replaced it"


class Target(ABC):
    """Every verb may be repeated. One that cannot reach its scheduler raises UnreachableError."""

    no_entry = ""  # where there is no `exec` or `shell`: why, and what to do instead

    def __init__(self, location: Location) -> None:
        self.location = location

    @property
    @abstractmethod
    def sweeper(self) -> "Sweeper[Any]": ...

    def gather(self, runs: Sequence[Status], what: str) -> dict[str, Any]:
        """For each run, its "metrics", the same with "curves", or some last lines. See runner.gather."""
        groups: dict[str, list[Status]] = {}
        for run in runs:
            groups.setdefault(run.spec.pod.claims["checkpoints"] if run.spec.pod else "", []).append(run)
        found: dict[str, Any] = {}
        for group in groups.values():
            with self.store(max(group, key=lambda run: run.state == "running").spec) as store:
                found |= store.gather([run.name for run in group], what)
        return found

    def open_for_runs(self) -> None:  # noqa: B027
        """Hear that the stack's platform is up."""

    @abstractmethod
    def render(self, spec: RunSpec, archive: Path | None) -> list[Json]:
        """What launching would submit. It asks the scheduler nothing."""

    @abstractmethod
    def submit(self, spec: RunSpec, archive: Path | None, secrets: Mapping[str, str]) -> None:
        """Launch the run, or finish an earlier try at launching it."""

    def launch_box(self, spec: RunSpec, archive: Path | None) -> None:
        """Launch a `trainstack shell`, which no Pulumi resource holds."""
        self.submit(spec, archive, {})

    def mark_submitted(self, name: str) -> None:  # noqa: B027
        """Hear that Pulumi has created the run's job, on a target where `submit` only prepares for it."""

    @abstractmethod
    def observe(self, name: str) -> Status | None:
        """None only if the target says that it has no such run."""

    @abstractmethod
    def runs(self, scope: str | None = None) -> list[Status]:
        """Everyone's runs, or one stack's, oldest first."""

    @abstractmethod
    def store(self, spec: RunSpec) -> AbstractContextManager[Store]:
        """The run's files, whether it is live or not. This never rents a GPU."""

    @abstractmethod
    def shared_store(self, offer: Json | None) -> AbstractContextManager[Store]:
        """The data folder, with no run. `offer` is the platform as the last update saw it."""

    @abstractmethod
    def execute(self, run: Status, rank: int, command: Sequence[str]) -> int:
        """Run a command, or a shell, on one node with this process's streams. Returns its exit code."""

    @abstractmethod
    def capacity(self) -> Capacity:
        """Pools or queues, and machines."""

    @abstractmethod
    def cancel(self, name: str, reason: str) -> None:
        """Return when none of the run's processes is left. An ended run keeps its result."""

    @abstractmethod
    def release(self, name: str) -> None:
        """Cancel, and mark that no stack holds the run. Its folder and record stay."""

    def release_all(self, runs: Iterable[Status]) -> None:
        """A trial takes its whole sweep with it."""
        for spec in {run.spec.sweep or run.name: run.spec for run in runs}.values():
            if spec.trial:
                self.sweeper.release(spec.trial.sweep, spec.scope, RELEASED)
            else:
                self.release(spec.name)

    def forget(self, name: str) -> None:  # noqa: B027
        """Delete what is kept of an ended run outside its folder."""


def without_pulumi() -> dict[str, str]:
    """The environment for what starts a job, which inherits it. Pulumi's part holds the stack's secrets."""
    return {key: value for key, value in os.environ.items() if not key.startswith("PULUMI_")}


def attach(command: Sequence[str], env: Mapping[str, str]) -> int:
    """Runs a command with this process's streams, and returns its exit code as a shell would."""
    with subprocess.Popen(command, env=env) as process:
        while True:
            with contextlib.suppress(KeyboardInterrupt):  # the command got it too, and decides
                code = process.wait()
                return code if code >= 0 else 128 - code


def check_resubmission(earlier: Status, spec: RunSpec) -> None:
    if earlier.released or earlier.spec.scope != spec.scope:
        raise TrainstackError(
            f"A run named {spec.name} exists already, and a run happens once. "
            "Run `pulumi up` again, which launches a new one."
        )


def readable(records: Iterable[Record], read: Callable[[Record], Status | None]) -> list[Status]:
    """One damaged record is reported, and hides no other run."""
    found = []
    for record in records:
        try:
            found.append(read(record))
        except UnreadableRecordError as error:
            print(f"warning: {error}", file=sys.stderr)
    return sorted(filter(None, found), key=lambda run: (run.created, run.name))
