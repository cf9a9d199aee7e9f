"""One attempt's folder, through which its nodes find each other and agree on how it ended."""

from __future__ import annotations

import os
import socket
import time
from pathlib import Path

from . import files, space
from .files import Json

# When nodes disagree, the earlier state wins: a node that loses an evicted peer fails too,
# and that failure is not the script's.
PRECEDENCE = ("cancelled", "timed-out", "interrupted", "failed", "stopped", "succeeded")


def outcome(state: str, reason: str = "", exit_code: int | None = None) -> Json:
    return {"state": state, "reason": reason, "exit_code": exit_code, "ended": time.time()}


def decisive(outcomes: list[Json]) -> Json:
    return min(outcomes, key=lambda one: (PRECEDENCE.index(one["state"]), one["ended"]))


class Attempt:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.number = int(path.name)
        self.resume_match = path / "match"  # what `run.resume.when` matched

    def _ranks(self, kind: str) -> list[int]:
        prefix = kind + "-"
        return sorted(int(name[len(prefix) :]) for name in files.names(self.path) if name.startswith(prefix))

    def join(self, rank: int, contact: Json) -> bool:
        files.make_folder(self.path)
        return files.claim(self.path / f"node-{rank}", {"started": time.time(), **contact})

    def members(self) -> list[int]:
        return self._ranks("node")

    def contact(self, rank: int) -> Json:
        return files.read_claim(self.path / f"node-{rank}") or {}

    def started(self) -> float | None:
        return min((float(self.contact(rank)["started"]) for rank in self.members()), default=None)

    def beat(self, rank: int) -> None:
        """In place, which a full disk still allows."""
        with open(os.open(self.path / f"beat-{rank}", os.O_WRONLY | os.O_CREAT, 0o644), "w") as file:
            file.write(f"{time.time():.6f}")

    def last_beat(self, rank: int) -> float:
        try:
            return float((self.path / f"beat-{rank}").read_text())
        except (FileNotFoundError, ValueError):
            return 0.0

    def last_seen(self) -> float:
        return max([self.started() or time.time(), *map(self.last_beat, self.members())])

    def reserve(self, rank: int) -> Path:
        return self.path / f"reserve-{rank}"

    def unkept(self, rank: int) -> Path:
        """A mark that is there until the files which this node's script wrote are in the run folder."""
        return self.path / f"unkept-{rank}"

    def unkept_ranks(self) -> list[int]:
        return self._ranks("unkept")

    def note_load(self, rank: int) -> None:
        load = {"rank": rank, "host": socket.gethostname(), "load": round(os.getloadavg()[0], 1)}
        files.write(self.path / f"load-{rank}", {**load, "cpus": os.cpu_count()})

    def loads(self) -> list[Json]:
        return [files.read(self.path / f"load-{rank}") or {} for rank in self._ranks("load")]

    def interrupt(self, reason: str) -> None:
        """Ask every node to save and stop, so that another attempt can follow."""
        files.make_folder(self.path)
        files.write(self.path / "interrupt", {"reason": reason})

    def interruption(self) -> str | None:
        asked = files.read(self.path / "interrupt") if "interrupt" in files.names(self.path) else None
        return asked["reason"] if asked else None

    def report(self, rank: int, result: Json) -> None:
        files.write(self.path / f"outcome-{rank}", result)

    def outcomes(self) -> dict[int, Json]:
        found = {rank: files.read(self.path / f"outcome-{rank}") for rank in self._ranks("outcome")}
        return {rank: result for rank, result in found.items() if result}

    def leave(self, rank: int) -> None:
        """Say that none of this node's processes is left."""
        (self.path / f"left-{rank}").touch()

    def departed(self) -> list[int]:
        return self._ranks("left")

    def close(self, verdict: Json) -> Json:
        """Record the verdict, and return the one that stands: the first."""
        if not self.verdict():
            files.make_folder(self.path)
            for rank in self._ranks("reserve"):  # those of runners that died
                space.free(self.reserve(rank))
            files.claim(self.path / "verdict", verdict)
        return self.verdict() or verdict

    def verdict(self) -> Json | None:
        return files.read_claim(self.path / "verdict") if "verdict" in files.names(self.path) else None


class Pulses:
    """Watches heartbeats by this node's own clock, since clocks differ between machines."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._seen: dict[int, tuple[float, float]] = {}

    def silence(self, rank: int) -> float:
        beat, now = self._attempt.last_beat(rank), time.monotonic()
        if rank not in self._seen or beat > self._seen[rank][0]:
            self._seen[rank] = (beat, now)
        return now - self._seen[rank][1]
