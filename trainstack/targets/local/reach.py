"""Reaches into a run on this machine."""

import socket
import sys
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO

from ...model.spec import RunSpec, Status
from ...runner import relay
from ..reach import Reach, on_wire, require_own_archive
from ..store import program
from .target import LocalTarget


class LocalReach(Reach[LocalTarget]):
    def relay(
        self, run: Status, rank: int, port: int, wire: socket.socket, complaint: IO[bytes]
    ) -> AbstractContextManager[None]:
        """Without the run's environment, since a process with that counts as the run's."""
        visits = self.target.folder(run.name).work / "visits"
        return on_wire([sys.executable, *program(relay, port, visits)], wire, complaint)

    def code(self, spec: RunSpec, scratch: Path) -> None:
        with self.target.store(spec) as store:
            require_own_archive(store, spec)


REACH = LocalReach
