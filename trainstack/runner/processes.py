"""A tree of child processes that can be stopped whole, daemons included."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import select
import signal
import socket
import sys
import time
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """On Linux, inherit every descendant whose parent dies, so that none slips out of the tree."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            parent = int(stat.read_bytes().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(stat.parent.name))
    found = children.pop(os.getpid(), [])
    for pid in found:
        found.extend(children.pop(pid, []))
    return found


def send(pid: int, number: int) -> bool:
    """Signal a process, or the group `-pid`. False if it is gone."""
    try:
        os.kill(pid, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


@functools.lru_cache(maxsize=None)
def _alarm() -> int:
    """A pipe that gets a byte with each signal, a child's end among them."""
    source, sink = os.pipe()
    os.set_blocking(sink, False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(sink, warn_on_full_buffer=False)
    return source


class Children:
    """Reaps this process's children and remembers their exit codes, as a shell would give them."""

    def __init__(self) -> None:
        self.exit_codes: dict[int, int] = {}
        self._alarm = _alarm()

    def pause(self, seconds: float) -> None:
        """Sleep, but no longer than until a child ends or a signal comes."""
        if select.select([self._alarm], [], [], seconds)[0]:
            os.read(self._alarm, 4096)

    def reap(self) -> bool:
        """Collect those that have ended. True while any is left."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            killed = os.WIFSIGNALED(status)
            self.exit_codes[pid] = 128 + os.WTERMSIG(status) if killed else os.WEXITSTATUS(status)

    def stop(self, grace: float, group: int | None = None) -> None:
        """SIGTERM the group, then whatever outlives it; SIGKILL everything after `grace` seconds."""
        deadline = time.monotonic() + grace

        def group_lives(number: int = 0) -> bool:
            return group is not None and send(-group, number)

        # The group goes first and alone: launchers such as torchrun pass the signal on
        # themselves, and a second one could cut a checkpoint short.
        group_lives(signal.SIGTERM)
        strays_told = False
        while self.reap() or group_lives():
            if time.monotonic() >= deadline:
                group_lives(signal.SIGKILL)
                for pid in descendants():
                    send(pid, signal.SIGKILL)
            elif not strays_told and not group_lives():
                strays_told = True
                for pid in descendants():
                    send(pid, signal.SIGTERM)
            self.pause(0.02)


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as probes:
        sockets = [probes.enter_context(socket.socket()) for _ in range(count)]
        for probe in sockets:
            probe.bind(("", 0))
        return [int(probe.getsockname()[1]) for probe in sockets]


def guard(grace: float) -> None:
    """Returns in a child. This process stays, to end what that leaves behind if it is killed."""
    adopt_orphans()
    child = os.fork()
    if child:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
            signal.signal(number, signal.SIG_IGN)  # the scheduler sends them to the child too
        children = Children()
        while children.reap() and child not in children.exit_codes:
            children.pause(1)
        children.stop(grace)
        os._exit(children.exit_codes[child])
