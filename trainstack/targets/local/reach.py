"""Reaches into a run on this machine."""

import socket
import sys
from contextlib import AbstractContextManager
from typing import IO

from ...model.spec import Status
from ...runner import relay
from ..reach import Reach, on_wire
from ..store import program
from .target import LocalTarget


class LocalReach(Reach[LocalTarget]):
    def relay(
        self, run: Status, rank: int, port: int, wire: socket.socket, complaint: IO[bytes]
    ) -> AbstractContextManager[None]:
        """Without the run's environment, since a process with that counts as the run's."""
        visits = self.target.folder(run.name).work / "visits"
        return on_wire([sys.executable, *program(relay, port, visits)], wire, complaint)


REACH = LocalReach
