"""The launcher's own machine as the runner's host."""

from __future__ import annotations

import os
from pathlib import Path

from ...files import Json
from ...folder import RunFolder
from ..base import Host, home_host


def find_host(words: list[str]) -> tuple[Json, Host]:
    folder, rank = RunFolder(Path(words.pop(0))), int(words.pop(0))
    spec = folder.spec()
    names = filter(None, os.environ.get("TRAINSTACK_SECRETS", "").split(","))
    host = home_host(folder, spec, rank, "127.0.0.1", {name: os.environ[name] for name in names})
    if spec["gpus"]:  # the nodes share one machine, so each gets its own GPUs
        first = rank * spec["gpus"]
        devices = os.environ["TRAINSTACK_GPUS"].split(",")[first : first + spec["gpus"]]
        host.env["CUDA_VISIBLE_DEVICES"] = ",".join(devices)
    return spec, host
