"""Steers a search: gives trials their values and time limits, prunes them, and stops it when that is due."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from ..files import Json
from ..hosts.base import Host, complain
from ..metrics.goal import Goal, Values, has_diverged, result_in, summary_of, unreported
from . import BUDGET, PRUNED, SEARCH_STOPPED, budget, needs_study
from .board import STARTED, WAITING, Board, Entry

if TYPE_CHECKING:
    from .study import Study

REQUIREMENT = "optuna>=4,<6"  # the newest that the driver's Python can have
NEARLY_DONE = 0.75
FIRST_TRIALS = 4  # by which it is told that a search is of no use


def provide_optuna(host: Host, spec: Json) -> None:
    """Raises OSError if it cannot be installed."""
    from ..packages.library import provide_library

    provide_library(REQUIREMENT, host, spec)


class Search:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._settings: Json = board.plan["search"]
        self._goal = Goal.parse(self._settings["goal"]) if self._settings["goal"] else None
        self._host: Host | None = None
        self._study: Study | None = None
        self._values: dict[str, Values] = {}
        self._trouble: str | None = None  # why it has stopped; empty once the first trials have passed

    def _open(self, first: Entry) -> None:
        host = self._board.host(first.spec)
        if needs_study(self._settings):
            try:
                provide_optuna(host, first.spec)
            except OSError as error:
                self._trouble = f"its driver could not install {REQUIREMENT}: {error}"
            else:
                from .study import Study

                self._study = Study(self._board.own_folder(), self._settings)
        self._host = host

    def _goal_values(self, entry: Entry) -> list[float]:
        assert self._goal
        if entry.name not in self._values:
            self._values[entry.name] = Values(self._board.folder(entry.name), self._goal)
        return self._values[entry.name].read()

    def _tell(self, study: Study, entry: Entry) -> None:
        assert self._goal
        summary = summary_of(self._board.folder(entry.name))
        result = result_in(summary, self._goal) if entry.state == "succeeded" else None
        if self._settings["prune"] and result is not None:
            values = self._goal_values(entry)
            if values and study.length is None:
                study.learn_length(len(values))
            study.report(entry, values)
        study.tell(entry, result, entry.cause == PRUNED, has_diverged(summary, self._goal))
        self._values.pop(entry.name, None)

    def _prune(self, study: Study, length: int, entry: Entry) -> str | None:
        """A trial that is nearly done by the time that it is given up may as well finish."""
        assert self._goal
        values = self._goal_values(entry)
        count = study.report(entry, values)
        if count is None or len(values) > NEARLY_DONE * length:
            return None
        return (
            f"{PRUNED}: its {self._goal.metric} was {values[count - 1]:.5g} after {count} of {length} "
            f"values, too poor for {self._settings['prune']}"
        )

    def _judge_first(self, runs: Mapping[str, Entry]) -> str | None:
        """Why the search is of no use, or "" if it is. None until its first trials have ended."""
        first = [one for one in runs.values() if one.state != "cancelled" or one.cause == PRUNED][
            :FIRST_TRIALS
        ]
        if not all(one.has_ended for one in first):
            return None
        endings = {(one.state, one.cause, one.progress.get("exit_code")) for one in first}
        if len(first) < FIRST_TRIALS:
            return ""
        if len(endings) == 1 and first[0].state not in ("succeeded", "cancelled"):
            progress = first[0].progress
            said = "; ".join([progress.get("reason") or first[0].state, *progress.get("last_lines", [])[-1:]])
            return f"its first {len(first)} trials all failed as {first[0].name} did ({said[:500]})"
        if self._goal and any(one.state == "succeeded" for one in first):
            return unreported([summary_of(self._board.folder(one.name)) for one in first], self._goal)
        return ""

    def _ending(self, runs: Mapping[str, Entry], waiting: Entry) -> str | None:
        """Why no further trial is to start."""
        if self._trouble is None:
            self._trouble = self._judge_first(runs)
        if self._trouble:
            return f"{SEARCH_STOPPED}: {self._trouble}"
        if any(one.is_under_way for one in runs.values()) or self.can_afford(waiting, runs, 1):
            return None
        return (
            f"{BUDGET}: what is left of the sweep's ${self._settings['budget']:.2f} pays for no further trial"
        )

    def review(self, runs: Mapping[str, Entry]) -> Iterator[tuple[str, str]]:
        """The trials to cancel, each with the reason."""
        entries = list(runs.values())
        if entries and not self._host:
            self._open(next((one for one in entries if not one.has_ended), entries[-1]))
        if study := self._study:
            for entry in (one for one in entries if one.has_ended and study.is_open(one)):
                self._tell(study, entry)
            for entry in (one for one in entries if one.state == STARTED and self._settings["prune"]):
                if study.length and (reason := self._prune(study, study.length, entry)):
                    yield entry.name, reason
        waiting = [one for one in entries if one.state == WAITING]
        if waiting and (reason := self._ending(runs, waiting[0])):
            complain(reason)
            yield from ((one.name, reason) for one in waiting)

    def _is_priced(self, entry: Entry) -> bool:
        return self._settings["budget"] is not None and budget.price_of(entry.spec) > 0

    def _time_for(self, entry: Entry, runs: Mapping[str, Entry], places: int) -> int | None:
        left = self._settings["budget"] - self._settings["spent"]
        return budget.time_for(entry, list(runs.values()), left, places)

    def can_afford(self, entry: Entry, runs: Mapping[str, Entry], places: int) -> bool:
        """`places` is how many trials could start now."""
        return not self._trouble and not (
            self._is_priced(entry) and self._time_for(entry, runs, places) is None
        )

    def complete(self, entry: Entry, runs: Mapping[str, Entry], places: int) -> Json:
        """The spec with which a trial starts."""
        spec = dict(entry.spec)
        if self._study and self._settings["space"] and not spec["trial"]["axes"]:
            axes = self._study.values_for(entry)
            spec["trial"] = {**spec["trial"], "axes": axes}
            for axis, text in axes.items():
                section, _, name = axis.partition(".")
                spec[section] = {**spec[section], name: text}
        seconds = self._time_for(entry, runs, places) if self._is_priced(entry) else None
        if seconds is not None and seconds != spec["time_limit"]:
            part = seconds * budget.price_of(spec) / 3600
            spec.update(time_limit=seconds, limited_by=f"its ${part:.2f} of the sweep's budget")
        return spec

    def finish(self, runs: Mapping[str, Entry]) -> bool:
        """Call it once every trial has ended. False while the study has yet to hear of one."""
        if self._study and any(map(self._study.is_open, runs.values())):
            return False
        entries = list(runs.values())
        if self._host and entries and (notices := self._host.notices(entries[-1].spec)):
            records = [
                {
                    "attempts": [],
                    **one.progress,
                    "state": one.state,
                    "cause": one.cause,
                    "spec": one.spec,
                    "created": one.created,
                }
                for one in entries
            ]
            notices.sum_up(records, self._board.own_folder())
            notices.close()
        return True
