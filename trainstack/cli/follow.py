"""Commands that stay with a run: `logs` and `wait`."""

import sys
import time

from ..errors import TrainstackError, UnreachableError
from ..runner.logs import CHUNK
from ..spec import Status
from ..targets import Target
from .views import printable

OUTAGE_LIMIT = 120  # seconds without an answer before a watcher gives up


class Watcher:
    """Polls a run, riding out short outages, and says on stderr why it is waiting."""

    def __init__(self, target: Target, run: Status) -> None:
        self._target = target
        self._said = ""
        self._answered = time.monotonic()
        self.run = run

    def _say(self, text: str) -> None:
        if text != self._said:
            print(printable(text), file=sys.stderr, flush=True)
            self._said = text

    def step(self) -> None:
        if self.run.state != "running" and self.run.reason:
            self._say(f"{self.run.name} is {self.run.state}: {self.run.reason}")
        time.sleep(0.2 if self.run.spec.target == "local" else 1)
        try:
            run = self._target.observe(self.run.name)
        except UnreachableError as error:
            if time.monotonic() - self._answered > OUTAGE_LIMIT:
                raise
            self._say(f"Trying again. {str(error).splitlines()[0]}")
            return
        if run is None:
            raise TrainstackError(f"The record of {self.run.name} has been deleted.")
        self.run, self._answered = run, time.monotonic()


def wait(target: Target, run: Status, timeout: float | None) -> Status:
    watcher = Watcher(target, run)
    deadline = time.monotonic() + timeout if timeout else float("inf")
    while watcher.run.live and time.monotonic() < deadline:
        watcher.step()
    return watcher.run


def print_logs(target: Target, run: Status, rank: int, tail: int | None, follow: bool) -> None:
    watcher = Watcher(target, run)
    while follow and watcher.run.live and not _has_started(watcher.run):
        watcher.step()
    if not _has_started(watcher.run):
        run = watcher.run
        print(
            printable(f"{run.name} has no output. It is {run.state}. {run.reason}".strip()), file=sys.stderr
        )
        return
    offset = 0
    with target.logs(run, rank) as read:
        while True:
            offset, data = read(offset, tail)
            tail = None
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
            if len(data) == CHUNK:
                continue
            if not (follow and watcher.run.live):
                return
            watcher.step()


def _has_started(run: Status) -> bool:
    return bool(run.attempts) or run.state == "running" or run.exit_code is not None
