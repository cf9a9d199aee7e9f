"""The runner's command line.

`pod`, `batch`, `errand`, `supervise FOLDER LOCK_FD` or `local FOLDER RANK`; and `exec` before `pod` or
`local ...`, with a command after it.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path

from .files import Json
from .folder import RunFolder
from .host import Host, local_host
from .node import Node
from .supervisor import supervise
from .visit import visit


def _stored_spec(folder: RunFolder) -> Json:
    spec: Json = json.loads(folder.record.read_bytes())["spec"]
    return spec


def _find_host(words: list[str]) -> tuple[Json, Host]:
    """Takes its arguments off the front of `words`."""
    kind = words.pop(0)
    if kind == "batch":
        from .batch import BatchJob, fetch_json

        spec = fetch_json("spec.json")
        return spec, BatchJob(spec)
    if kind == "pod":
        from .pod import BOOTSTRAP, Pod

        spec = json.loads((BOOTSTRAP / "spec.json").read_bytes())
        return spec, Pod(spec)
    folder = RunFolder(Path(words.pop(0)))
    spec = _stored_spec(folder)
    return spec, local_host(folder, spec, rank=int(words.pop(0)))


def main() -> int:
    words = sys.argv[1:]
    if words[0] == "supervise":
        folder = RunFolder(Path(words[1]))
        supervise(folder, _stored_spec(folder), lock=int(words[2]))
        return 0
    if words[0] == "errand":
        from .errand import run_errand

        return run_errand()
    if words[0] == "exec":
        del words[0]
        return visit(*_find_host(words), words)
    return Node(*_find_host(words)).run()
