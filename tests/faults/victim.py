"""A stack under faults, and what must hold of it after each."""

import json
from pathlib import Path

from support.waiting import processes_with, until

WITNESS = Path(__file__).with_name("witness.py").read_text()


class Victim:
    """It has one live run at a time. `ended` has the state that each earlier one must keep."""

    def __init__(self, stack, repo, chance):
        self.stack, self.chance = stack, chance
        self.name, self.starts, self.ended, self.launches = None, 0, {}, 0
        self._steps = {}
        repo.commit({"train.py": WITNESS})
        stack.set({"defaults.repo": repo.url, "defaults.script": "train.py", "defaults.grace": "2s"})
        stack.up()

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        """The run folders go with their disk, so a failure shows what the last one held."""
        folder = self.stack.runs / str(self.name)
        for path in sorted([*folder.glob("logs/*"), *folder.glob("attempts/*/*/*")]) if failure else ():
            print(path.relative_to(folder), path.read_bytes()[-1000:])

    @property
    def checkpoints(self):
        return self.stack.checkpoints(self.name)

    def ask_for_a_run(self):
        self.launches += 1
        self.stack.set({"run.attempt": self.launches})

    def launched(self):
        (self.name,) = self.stack.states().keys() - self.ended.keys()
        self.starts = 0
        self.started()

    def started(self):
        self.starts += 1
        self.stack.await_starts(self.name, self.starts)

    def order(self, misdeed):
        order = self.checkpoints / f"do-{misdeed}"
        order.touch()
        until(lambda: not order.exists(), misdeed)

    def finish(self):
        """Tells the script to exit. Returns what `status` must then say."""
        code = self.chance.choice([0, 3])
        (self.checkpoints / f"finish-{code}").touch()
        return {"state": "failed" if code else "succeeded", "exit_code": code}

    def await_script(self):
        until(lambda: not processes_with("TRAIN_RUN_NAME", self.name), "the script's end")

    def has_ended(self, state, **expected):
        status = self.stack.wait(self.name, code=0 if state == "succeeded" else 1)
        assert status.items() >= {"state": state, "attempts": self.starts, **expected}.items(), status
        self._check_evidence(self.name)
        assert not processes_with("TRAIN_RUN_NAME", self.name), "an orphan"
        self.ended[self.name], self.name = state, None
        return status

    def _step(self, name):
        path = self.stack.checkpoints(name) / "step"
        return int(path.read_text()) if path.exists() else 0

    def _check_evidence(self, name):
        assert not (self.stack.checkpoints(name) / "duplicate").exists(), "two jobs ran at once"
        assert json.loads((self.stack.runs / name / "record.json").read_text())["spec"]["name"] == name
        starts = list(map(int, self.stack.starts(name)))
        seen, count = self._steps.get(name, (0, 0))
        assert all(step >= seen for step in (*starts[count:], self._step(name))), "a checkpoint was lost"
        assert len(starts) == (self.starts if name == self.name else count), "the script started again"
        self._steps[name] = (self._step(name), len(starts))

    def check(self):
        """`ps` shows every run as it is, and the live one is making progress."""
        expected = self.ended | ({self.name: "running"} if self.name else {})
        if self.name:
            step = self._step(self.name)
            until(lambda: self._step(self.name) > step, "progress")
            until(lambda: self.stack.status(self.name)["state"] != "starting", "its record", every=0.5)
        assert self.stack.states() == expected
        for name in expected:
            self._check_evidence(name)
        assert not processes_with("TRAIN_RUN_NAME", *self.ended), "an orphan"
        assert {path.name for path in self.stack.runs.glob("[!.]*")} == expected.keys()
