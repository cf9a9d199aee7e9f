"""Runs a user's command beside a run's script, in the same folder and environment."""

from __future__ import annotations

import os
import time

from .. import defaults
from ..attempt import Attempt
from ..files import Json
from ..hosts.base import Host, complain
from . import environment, idle, setup_environment, shell

SETUP_PATIENCE = 10.0  # seconds; a longer setup may be what the user has come to look at


def _environment(spec: Json, host: Host, attempt: Attempt) -> dict[str, str]:
    """As `run.setup` left it. A box waits for that as long as it takes."""
    started, told = time.monotonic(), False
    env = environment.environment(spec, host, attempt)
    while True:
        restored = setup_environment.restore(host.own_folder(attempt), env, host.secrets)
        if restored or not (spec["setup"] or spec["packages"]):
            return restored or env
        waited = time.monotonic() - started
        if attempt.verdict() or (waited > SETUP_PATIENCE and not spec["idle_limit"]):
            complain("run.requirements or run.setup is not done, so this is the environment before them")
            return env
        if waited > 2 and not told:
            told = True
            complain("waiting for the run's setup to end")
        time.sleep(0.5)


def enter(spec: Json, host: Host, command: list[str]) -> int:
    """Returns only if the command cannot be started."""
    spec, attempt = defaults.complete(spec), host.folder.current()
    root = host.root(attempt)
    if host.rank not in attempt.members() or 0 not in attempt.members() or not root.is_dir():
        complain("this node of the run has not started yet")
        return 125
    env = _environment(spec, host, attempt)
    if spec["idle_limit"]:
        idle.note_visit(host.visits)
        for failure in shell.failures(host.own_folder(attempt))[:1]:
            complain(f"warning: {failure}")
    os.chdir(host.folder.checkpoints if spec["idle_limit"] else root)
    command = command or [shell.find()]
    if spec["framework"] == "ray":
        command = [shell.find(), "-c", f'{shell.RAY_PATH}exec "$@"', "sh", *command]
    try:
        os.execvpe(command[0], command, env)
    except OSError as error:
        complain(f"cannot run {command[0]}: {error.strerror}")
        return 127
