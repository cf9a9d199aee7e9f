"""The runner's command line: `pod`, `supervise FOLDER LOCK_FD` or `local FOLDER RANK`."""

from __future__ import annotations

import json
import sys
from pathlib import Path

from .folder import RunFolder
from .host import local_host
from .node import Node
from .supervisor import supervise


def main() -> int:
    mode = sys.argv[1]
    if mode == "pod":
        from .pod import BOOTSTRAP, Pod

        spec = json.loads((BOOTSTRAP / "spec.json").read_bytes())
        return Node(spec, Pod(spec)).run()
    folder = RunFolder(Path(sys.argv[2]))
    spec = json.loads(folder.record.read_bytes())["spec"]
    if mode == "supervise":
        supervise(folder, spec, lock=int(sys.argv[3]))
        return 0
    return Node(spec, local_host(folder, spec, rank=int(sys.argv[3]))).run()
