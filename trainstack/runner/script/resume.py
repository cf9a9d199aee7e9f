"""Gives a run a copy of another run's checkpoints, once."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from .. import files
from ..folder import RunFolder


def _point_links_at_copy(copy: Path, source: Path, final: Path) -> None:
    """Redirect links that lead into `source`, or this run would overwrite the other's checkpoints."""
    for link in [path for path in copy.rglob("*") if path.is_symlink()]:
        target = Path(os.readlink(link))
        if source in (target, *target.parents):
            link.unlink()
            link.symlink_to(final / target.relative_to(source))


def copy_checkpoints(name: str, folder: RunFolder) -> None:
    """An interrupted copy is done again, since the script starts only once the mark is there."""
    source, draft = RunFolder(folder.path.parent / name).checkpoints, folder.path / "resuming"
    if not source.is_dir() or not os.listdir(source):
        raise OSError(f"run.resumeFrom: {name} has no checkpoints")
    shutil.rmtree(draft, ignore_errors=True)
    shutil.copytree(source, draft, symlinks=True)
    _point_links_at_copy(draft, source, folder.checkpoints)
    for path in draft.iterdir():
        if not os.path.lexists(folder.checkpoints / path.name):
            path.rename(folder.checkpoints / path.name)
    shutil.rmtree(draft)
    folder.resumed.touch(0o644)
    files.announce(folder.path)
