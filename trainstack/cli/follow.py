"""Stays with a run: for `logs`, `wait`, `launch --follow` and `shell`."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from ..errors import TrainstackError, UnreachableError
from ..runner.logs import CHUNK
from ..spec import Status
from ..targets import Target
from ..units import show_seconds
from .advice import next_step
from .terminal import printable, say
from .views import headline

OUTAGE_LIMIT = 120  # seconds without an answer before a watcher gives up


class Watcher:
    """Polls a run, riding out short outages, and says on stderr why it is waiting."""

    def __init__(self, target: Target, run: Status) -> None:
        self._target = target
        self._said = self._trouble = ""
        self._answered = time.monotonic()
        self._show = self._say_changes
        self.run = run

    def _say_changes(self, text: str) -> None:
        if text and text != self._said:
            say(text)
        self._said = text

    @contextlib.contextmanager
    def live_view(self) -> Iterator[None]:
        """In a terminal, a few lines that are redrawn, with how long the run has been there."""
        if not sys.stderr.isatty():
            yield
            return
        from rich.console import Console
        from rich.text import Text

        with Console(stderr=True).status("") as view:

            def redraw(text: str) -> None:
                age = show_seconds(max(0, time.time() - self.run.created), 2)
                view.update(Text(f"{age}  {text or headline(self.run)}"))

            self._show = redraw
            try:
                yield
            finally:
                self._show = self._say_changes

    def _situation(self) -> str:
        if self._trouble or self.run.state == "running" or not self.run.reason:
            return self._trouble
        return headline(self.run) + (f"\nNext: {printable(next_step(self.run))}" if self.run.cause else "")

    def step(self) -> None:
        self._show(self._situation())
        time.sleep(0.2 if self.run.spec.target == "local" else 1)
        try:
            run = self._target.observe(self.run.name)
        except UnreachableError as error:
            if time.monotonic() - self._answered > OUTAGE_LIMIT:
                raise
            self._trouble = printable(f"Trying again. {str(error).splitlines()[0]}")
            return
        if run is None:
            raise TrainstackError(f"The record of {self.run.name} has been deleted.")
        self.run, self._answered, self._trouble = run, time.monotonic(), ""


def wait(
    target: Target,
    run: Status,
    timeout: float | None = None,
    until: Callable[[Status], bool] = lambda _: False,
) -> Status:
    watcher = Watcher(target, run)
    deadline = time.monotonic() + timeout if timeout else float("inf")
    with watcher.live_view():
        while watcher.run.live and not until(watcher.run) and time.monotonic() < deadline:
            watcher.step()
    return watcher.run


def _has_started(run: Status) -> bool:
    return bool(run.attempts) or run.state == "running" or run.exit_code is not None


def print_logs(target: Target, run: Status, rank: int, tail: int | None, follow: bool) -> Status:
    """Returns the run as it was last seen."""
    watcher = Watcher(target, wait(target, run, until=_has_started) if follow else run)
    if not _has_started(watcher.run):
        say(f"There is no output. {headline(watcher.run)}")
        return watcher.run
    offset = 0
    with target.store(run.spec) as store:
        while True:
            offset, data = store.read_log(rank, offset, tail)
            tail = None
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
            if len(data) == CHUNK:
                continue
            if not (follow and watcher.run.live):
                return watcher.run
            watcher.step()
