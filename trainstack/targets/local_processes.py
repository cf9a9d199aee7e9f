"""Finds a local run's processes without trusting a PID, which the system may have reused."""

import contextlib
import fcntl
import os
import subprocess
import time
from collections.abc import Iterator

import psutil

from ..errors import TrainstackError
from ..runner.folder import RunFolder

MARKER = "TRAINSTACK_RUN_FOLDER"  # in the environment of every process of a run


@contextlib.contextmanager
def locked(folder: RunFolder) -> Iterator[int | None]:
    """The run's lock as a file descriptor, or None if its runners hold it."""
    with folder.lock.open("a") as file:
        for _ in range(20):  # `has_runner` holds it for an instant
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(0.025)
        else:
            yield None
            return
        yield file.fileno()


def has_runner(folder: RunFolder) -> bool:
    try:
        with folder.lock.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def members(folder: RunFolder) -> set[psutil.Process]:
    found = set()
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get(MARKER) == str(folder.path):
                found |= {process, *process.children(recursive=True)}
    return found - {psutil.Process()}


def environment(folder: RunFolder) -> dict[str, str]:
    """That of the run's runner, which is the only place where its secrets are."""
    for process in members(folder):
        with contextlib.suppress(psutil.Error):
            if str(folder.runner) in process.cmdline():
                return process.environ() | {"TERM": os.environ.get("TERM", "dumb")}
    raise TrainstackError(f"{folder.path.name} has no runner that you may enter.")


def end_members(folder: RunFolder, grace: float) -> None:
    """SIGTERM, and after `grace` seconds SIGKILL, until none is left."""
    deadline = time.monotonic() + grace
    told: set[psutil.Process] = set()
    while left := {process for process in told | members(folder) if _alive(process)}:
        if time.monotonic() > deadline + 30:
            pids = ", ".join(str(process.pid) for process in left)
            raise TrainstackError(f"Processes {pids} of {folder.path.name} outlive SIGKILL. Try again later.")
        for process in left:
            with contextlib.suppress(psutil.Error):
                if time.monotonic() >= deadline:
                    process.kill()
                elif process not in told:
                    process.terminate()
        told |= left
        time.sleep(0.05)


def _alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def gpu_devices() -> list[str]:
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        return [one for one in os.environ["CUDA_VISIBLE_DEVICES"].split(",") if one not in ("", "-1")]
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return []
    return [str(index) for index in range(sum(line.startswith("GPU ") for line in listing.splitlines()))]
