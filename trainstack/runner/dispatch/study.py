"""A search's Optuna study, in the sweep's folder. It has a trial for each of the sweep's that has started."""

from __future__ import annotations

import contextlib
import fcntl
import math
import warnings
from collections.abc import Sequence
from pathlib import Path

import optuna
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock
from optuna.trial import TrialState

from ..files import Json
from ..metrics.goal import Goal
from . import space
from .board import Entry

REDUCTION = 3  # `asha` keeps a third of the trials at 1/27, 1/9 and 1/3 of a whole trial's length
RUNGS = 3
EVERY_UP_TO = 64  # later values are reported ever more rarely, as each is a write to the study


def _is_reported(count: int) -> bool:
    return count <= EVERY_UP_TO or count % (1 << (count.bit_length() - 5)) == 0


def _key(entry: Entry) -> str:
    """After `purge`, another run can have the name."""
    return f"{entry.name} {entry.created:.6f}"


class Study:
    def __init__(self, folder: Path, settings: Json) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        self._settings = settings
        self._goal = Goal.parse(settings["goal"])
        self._lock = (folder / "study.lock").open("a")
        with contextlib.suppress(OSError):  # some cluster file systems have no locks
            fcntl.flock(self._lock, fcntl.LOCK_EX)
        path = str(folder / "study.log")
        self._storage = optuna.storages.JournalStorage(
            JournalFileBackend(path, JournalFileOpenLock(path, grace_period=5))
        )
        self._study = optuna.create_study(
            storage=self._storage,
            study_name=settings["study"],
            direction="minimize" if self._goal.direction == "min" else "maximize",
            load_if_exists=True,
        )
        known = self._study.get_trials(deepcopy=False)
        self._numbers = {one.user_attrs["run"]: one.number for one in known if "run" in one.user_attrs}
        self._told = {one.number for one in known if one.state.is_finished()}
        self._reported = {one.number: one.last_step or 0 for one in known}
        self._trials: dict[int, optuna.Trial] = {}
        self.length: int | None = None  # how many values of the goal a whole trial has
        if "length" in self._study.user_attrs:
            self.learn_length(self._study.user_attrs["length"])

    def learn_length(self, length: int) -> None:
        self.length = length
        self._study.set_user_attr("length", length)
        if self._settings["prune"] == "asha":
            first = max(1, length // REDUCTION**RUNGS)
            self._study.pruner = optuna.pruners.SuccessiveHalvingPruner(first, REDUCTION)
        else:
            self._study.pruner = optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=length // 10)

    def _trial(self, entry: Entry) -> optuna.Trial:
        if _key(entry) not in self._numbers:
            trial = self._study.ask()
            trial.set_user_attr("run", _key(entry))
            self._numbers[_key(entry)], self._trials[trial.number] = trial.number, trial
        number = self._numbers[_key(entry)]
        if number not in self._trials:  # an earlier dispatcher asked for it
            study = self._storage.get_study_id_from_name(self._study.study_name)
            own = self._storage.get_trial_id_from_study_id_trial_number(study, number)
            self._trials[number] = optuna.Trial(self._study, own)
        return self._trials[number]

    def values_for(self, entry: Entry) -> dict[str, str]:
        """Each draw has a seed of its own, so that a new dispatcher does not repeat the first ones."""
        seed = (self._settings["seed"] * 100_003 + self._numbers.get(_key(entry), len(self._numbers))) % 2**32
        self._study.sampler = optuna.samplers.TPESampler(seed=seed, constant_liar=True)
        return space.draw(self._trial(entry), self._settings["space"])

    def is_open(self, entry: Entry) -> bool:
        """Whether it has yet to be told how this trial ended."""
        number = self._numbers.get(_key(entry))
        return bool(entry.progress.get("attempts")) if number is None else number not in self._told

    def report(self, entry: Entry, values: Sequence[float]) -> int | None:
        """The count of values at which the pruner has given the trial up, if it has."""
        trial = self._trial(entry)
        if "given_up_at" in trial.user_attrs:
            return int(trial.user_attrs["given_up_at"])
        for count in filter(_is_reported, range(self._reported.get(trial.number, 0) + 1, len(values) + 1)):
            trial.report(values[count - 1], count)
            self._reported[trial.number] = count
            if trial.should_prune():
                trial.set_user_attr("given_up_at", count)
                return count
        return None

    def tell(self, entry: Entry, result: float | None, pruned: bool, diverged: bool) -> None:
        """A sampler learns nothing from a failure, so a trial that diverged counts as the worst."""
        trial = self._trial(entry)
        if pruned:
            self._study.tell(trial, state=TrialState.PRUNED)
        elif diverged or result is not None:
            self._study.tell(trial, self._goal.cost(math.inf) if result is None else result)
        else:
            self._study.tell(trial, state=TrialState.FAIL)
        self._told.add(trial.number)
        del self._trials[trial.number]
