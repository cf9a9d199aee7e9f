"""Runs a user's command beside a run's script, in the same folder and environment."""

from __future__ import annotations

import os

from . import idle, script
from .files import Json
from .host import Host, complain


def visit(spec: Json, host: Host, command: list[str]) -> int:
    """Returns only if the command cannot be started."""
    attempt = host.folder.current()
    root = host.root(attempt)
    if host.rank not in attempt.members() or 0 not in attempt.members() or not root.is_dir():
        complain("this node of the run has not started yet")
        return 125
    env = script.environment(spec, host, attempt)
    if spec["idle_limit"]:
        idle.note_visit(host.visits)
    os.chdir(host.folder.checkpoints if spec["idle_limit"] else root)
    command = script.visitor(spec, command)
    try:
        os.execvpe(command[0], command, env)
    except OSError as error:
        complain(f"cannot run {command[0]}: {error.strerror}")
        return 127
