"""A script's arguments: `run.args`, `run.params` and `run.resume.args`, with their placeholders filled in."""

from __future__ import annotations

import glob
import os
import re

from .. import files
from ..attempt import Attempt
from ..files import Json
from ..folder import RunFolder
from ..hosts.base import Host

PLACEHOLDER = re.compile(r"\{\{(checkpoints|data|run|match|runs\.([\w-]+)\.checkpoints)\}\}")


def templates(spec: Json, resuming: bool) -> list[str]:
    dashes = "--" if spec["param_style"] == "flags" else ""
    named = (f"{dashes}{name}={value}" for name, value in sorted(spec["params"].items()))
    return [*spec["args"], *named, *(spec["resume_args"] if resuming else ())]


def _newest(pattern: str, folder: RunFolder) -> str:
    """The newest checkpoint that matches, or "". In a tie, checkpoint-10 is newer than checkpoint-9."""

    def age(path: str) -> tuple[int, list[int]]:
        return os.stat(path).st_mtime_ns, [int(digits) for digits in re.findall("[0-9]+", path)]

    found = glob.glob(os.path.join(glob.escape(str(folder.checkpoints)), pattern), recursive=True)
    return max(filter(os.path.exists, found), key=age, default="").rstrip("/")


def find_match(spec: Json, folder: RunFolder, attempt: Attempt) -> str:
    """The newest match of `run.resume.when`, or "". The first node to look decides for all."""
    if not spec["resume_when"]:
        return ""
    files.claim(attempt.resume_match, {"path": _newest(spec["resume_when"], folder)})
    return str((files.read_claim(attempt.resume_match) or {})["path"])


def fill_in(spec: Json, host: Host, match: str) -> list[str]:
    folder = host.folder
    values = {"checkpoints": folder.checkpoints, "data": host.data, "run": spec["name"], "match": match}
    for run_id, name in spec["inputs"].items():
        values[f"runs.{run_id}.checkpoints"] = RunFolder(folder.path.parent / name).checkpoints
    return [
        PLACEHOLDER.sub(lambda found: str(values[found[1]]), word) for word in templates(spec, bool(match))
    ]
