"""Reads one node's log across its attempts.

It imports nothing of ours, because its source is also sent into pods and run there.
"""

from __future__ import annotations

import os
import sys
from pathlib import Path

CHUNK = 4 << 20


def _files(logs: Path, rank: int) -> list[Path]:
    found = logs.glob(f"node-{rank}.attempt-*.log")
    return sorted(found, key=lambda path: int(path.stem.rpartition("-")[2]))


def size(logs: Path, rank: int) -> int:
    return sum(path.stat().st_size for path in _files(logs, rank))


def _start_of_last(paths: list[Path], lines: int) -> int:
    position = end = sum(path.stat().st_size for path in paths)
    for path in reversed(paths):
        with path.open("rb") as file:
            unread = file.seek(0, os.SEEK_END)
            while unread and lines:
                size = min(unread, 1 << 16)
                unread -= size
                file.seek(unread)
                block = file.read(size)
                index = size - 1 if position == end else size  # the final newline starts no line
                position -= size
                while lines:
                    index = block.rfind(b"\n", 0, index)
                    if index < 0:
                        break
                    lines -= 1
                if not lines:
                    return position + index + 1
    return position


def read(logs: Path, rank: int, offset: int, tail: int | None = None) -> tuple[int, bytes]:
    """Up to 4 MiB from `offset`, or from the start of the last `tail` lines; and the next offset."""
    paths = _files(logs, rank)
    if tail is not None:
        offset = _start_of_last(paths, tail)
    skip, data = offset, b""
    for path in paths:
        with path.open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            if skip < size:
                file.seek(skip)
                data += file.read(CHUNK - len(data))
        skip = max(0, skip - size)
    return offset + len(data), data


if __name__ == "__main__":
    following, found = read(Path(sys.argv[1]), *map(int, sys.argv[2:]))
    sys.stdout.buffer.write(b"%d\n" % following + found)
