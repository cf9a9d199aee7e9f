"""Stays with a run: for `logs`, `wait`, `launch --follow` and `shell`."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from ..errors import TrainstackError, UnreachableError, printable
from ..model.spec import Status
from ..model.units import show_seconds
from ..runner.logs import CHUNK, Redraws
from ..runs.advice import next_step
from ..runs.session import trials_in
from ..targets import Target
from .terminal import say
from .views import headline, progress

OUTAGE_LIMIT = 120  # seconds without an answer before a watcher gives up


Show = Callable[[str, float], None]


def _changes() -> Show:
    said = [""]

    def show(text: str, _: float) -> None:
        if text and text != said[0]:
            say(text)
        said[0] = text

    return show


@contextlib.contextmanager
def showing() -> Iterator[Show]:
    """Shows a text: in a terminal redrawn, with the time since a moment; in a pipe, as it changes."""
    if not sys.stderr.isatty():
        yield _changes()
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status("") as view:
        yield lambda text, since: view.update(
            Text(f"{show_seconds(max(0, time.time() - since), 2)}  {text or 'running'}")
        )


class Watcher:
    """Polls a run, riding out short outages, and says on stderr why it is waiting."""

    def __init__(self, target: Target, run: Status, show: Show) -> None:
        self._target = target
        self._trouble = ""
        self._answered = time.monotonic()
        self._show = show
        self.run = run

    def _situation(self) -> str:
        if self._trouble or self.run.state == "running":
            return self._trouble
        return headline(self.run) + (f"\nNext: {printable(next_step(self.run))}" if self.run.cause else "")

    def step(self) -> None:
        self._show(self._situation(), self.run.created)
        time.sleep(self._target.traits.poll)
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
    deadline = time.monotonic() + timeout if timeout else float("inf")
    with showing() as show:
        watcher = Watcher(target, run, show)
        while watcher.run.live and not until(watcher.run) and time.monotonic() < deadline:
            watcher.step()
    return watcher.run


def _has_started(run: Status) -> bool:
    return bool(run.attempts) or run.state == "running" or run.exit_code is not None


def print_logs(target: Target, run: Status, rank: int, tail: int | None, follow: bool) -> Status:
    """Returns the run as it was last seen."""
    watcher = Watcher(target, wait(target, run, until=_has_started) if follow else run, _changes())
    if not _has_started(watcher.run):
        say(f"There is no output. {headline(watcher.run)}")
        return watcher.run
    offset, redraws = 0, None if tail is None else Redraws()
    with target.store(run.spec) as store:
        while True:
            offset, data = store.read_log(rank, offset, tail)
            tail, caught_up = None, len(data) < CHUNK
            if redraws:  # what is still to come is drawn as it comes
                data = redraws.feed(data) + (redraws.finish() if caught_up else b"")
                redraws = None if caught_up else redraws
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
            if not caught_up:
                continue
            if not (follow and watcher.run.live):
                return watcher.run
            watcher.step()


def wait_for_sweep(target: Target, sweep: str, trials: list[Status], timeout: float | None) -> list[Status]:
    deadline, answered = time.monotonic() + timeout if timeout else float("inf"), time.monotonic()
    with showing() as show:
        while any(run.live for run in trials) and time.monotonic() < deadline:
            stalled = ". Some are not submitted; `pulumi up` submits them" * (
                not all(run.submitted for run in trials)
            )
            show(f"{sweep}: {progress(trials)}{stalled}", trials[0].created)
            time.sleep(target.traits.poll + len(trials) / 1000)
            try:
                trials, answered = trials_in(sweep, target.runs(trials[0].spec.scope)), time.monotonic()
            except UnreachableError:
                if time.monotonic() - answered > OUTAGE_LIMIT:
                    raise
    return trials
