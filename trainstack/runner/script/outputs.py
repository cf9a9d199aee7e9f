"""Keeps what a script writes in its repo: `run.outputs` as it is written, and the rest in `files/`."""

from __future__ import annotations

import contextlib
import heapq
import itertools
import os
import shutil
import stat
from collections.abc import Iterable, Sequence
from pathlib import Path

from .. import files, written
from ..files import Json
from ..folder import RunFolder

MOST_BYTES = 2 << 30  # of one node in one attempt
MOST_FILES = 10_000
MOST_COUNTED = 50_000  # in the listing of what a run left
MOST_NAMED = 5


def _copy(source: str, destination: Path) -> None:
    """The file appears whole or not at all. On the same file system it takes no further room."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    draft = destination.with_name(f".part-{os.urandom(6).hex()}")
    try:
        try:
            os.link(source, draft, follow_symlinks=False)
        except OSError:
            shutil.copy2(source, draft, follow_symlinks=False)
        draft.replace(destination)
    finally:
        draft.unlink(missing_ok=True)


def link(outputs: Sequence[str], root: Path, folder: RunFolder) -> None:
    """Make each output a link into the checkpoint folder. What the repo has there is put in once."""
    for output in outputs:
        place, kept = root / output, folder.checkpoints / output
        kept.mkdir(parents=True, exist_ok=True)
        if place.is_dir() and not place.is_symlink():
            for entry in written.walk(place, everything=True):
                destination = kept / os.path.relpath(entry.path, place)
                if not os.path.lexists(destination):
                    _copy(entry.path, destination)
            shutil.rmtree(place)
        place.unlink(missing_ok=True)
        place.parent.mkdir(parents=True, exist_ok=True)
        place.symlink_to(kept)


def rescue(outputs: Sequence[str], root: Path, folder: RunFolder) -> list[str]:
    """Keep the outputs whose link the script replaced with a folder, as `rm -rf out` does. Returns them."""
    replaced = [one for one in outputs if (root / one).is_dir() and not (root / one).is_symlink()]
    for output in replaced:
        for entry in written.walk(root / output, everything=True):
            _copy(entry.path, folder.checkpoints / os.path.relpath(entry.path, root))
    return replaced


def unwritten(outputs: Iterable[str], folder: RunFolder) -> list[str]:
    def has_news(output: str) -> bool:
        entries = written.walk(folder.checkpoints / output, everything=True)
        return not all(written.is_from_the_repo(entry.stat(follow_symlinks=False)) for entry in entries)

    return [output for output in outputs if not has_news(output)]


def keep_files(root: Path, since: Path, outputs: Sequence[str], destination: Path) -> list[tuple[int, str]]:
    """Copy what was written under `root` after the mark `since`, the smallest files first.

    Returns the size and path of each file that is over the limit or could not be copied.
    """
    start, found = since.stat().st_ctime_ns, []
    for entry in written.walk(root):
        name, status = os.path.relpath(entry.path, root), entry.stat(follow_symlinks=False)
        is_new = status.st_ctime_ns >= start and not written.is_from_the_repo(status)
        is_output = any(name == one or name.startswith(f"{one}/") for one in outputs)
        if is_new and not is_output and (stat.S_ISREG(status.st_mode) or entry.is_symlink()):
            found.append((status.st_size, name))
    room, missed = MOST_BYTES, []
    for count, (size, name) in enumerate(sorted(found)):
        if count < MOST_FILES and size <= room:
            with contextlib.suppress(OSError):
                _copy(str(root / name), destination / name)
                room -= size
                continue
        missed.append((size, name))
    return missed


def _listing(top: Path) -> Json:
    sizes = []
    for entry in itertools.islice(written.walk(top, everything=True), MOST_COUNTED):
        with contextlib.suppress(OSError):
            sizes.append((entry.stat(follow_symlinks=False).st_size, entry.path))
    largest = [os.path.relpath(path, top)[:200] for _, path in heapq.nlargest(MOST_NAMED, sizes)]
    return {
        "count": len(sizes),
        "bytes": sum(size for size, _ in sizes),
        "largest": list(map(files.encodable, largest)),
        "complete": len(sizes) < MOST_COUNTED,
    }


def left(folder: RunFolder) -> Json:
    """How much is in the checkpoint folder and in `files/`, and their largest files."""
    return {top.name: _listing(top) for top in (folder.checkpoints, folder.files)}
