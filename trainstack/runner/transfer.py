"""Moves files as a tar stream, and measures and removes folders.

It imports nothing of ours, because its source is also sent into pods and run there.
"""

from __future__ import annotations

import contextlib
import os
import select
import shutil
import sys
import tarfile
from pathlib import Path, PurePosixPath
from typing import IO

REFUSED = 3  # the exit code for a mistake that trying again would not mend


def pack(path: Path, sink: IO[bytes], follow_links: bool = False) -> None:
    path.stat()
    with tarfile.open(fileobj=sink, mode="w|", dereference=follow_links) as tar:

        def plain(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
            tar.inodes.clear()  # type: ignore[attr-defined]  # a hard link travels as a file of its own
            return member if member.isfile() or member.isdir() or member.issym() else None

        tar.add(os.path.realpath(path), path.name or "root", filter=plain)


def _write(path: Path, source: IO[bytes], mode: int) -> None:
    """The file appears whole or not at all, where the storage can rename."""
    draft = path if path.parts[:2] == ("/", "s3") else path.with_name(f".part-{os.urandom(6).hex()}")
    try:
        with draft.open("wb") as file:
            shutil.copyfileobj(source, file, 1 << 20)
            file.flush()
            os.fsync(file.fileno())
        if draft != path:
            draft.chmod(mode & 0o777 | 0o600)
            draft.replace(path)
    finally:
        if draft != path:
            with contextlib.suppress(FileNotFoundError):
                draft.unlink()


def unpack(source: IO[bytes], destination: str, force: bool = False) -> Path:
    """As with cp, into a folder that exists, and otherwise under the given name. Returns where."""
    top: Path | None = None
    with tarfile.open(fileobj=source, mode="r|") as tar:
        for member in tar:
            first, *rest = PurePosixPath(member.name).parts
            if first == "/" or ".." in (first, *rest):
                raise OSError(f"{member.name} leads out of the copy")
            if top is None:
                into = destination.endswith("/") or os.path.isdir(destination)
                top = Path(os.path.abspath(os.path.join(destination, first) if into else destination))
                if os.path.lexists(top) and not force:
                    raise OSError(f"{top} exists already. Add --force to overwrite it")
                top.parent.mkdir(parents=True, exist_ok=True)
            path = top.joinpath(*rest)
            if any(top.joinpath(*rest[:depth]).is_symlink() for depth in range(len(rest))):
                raise OSError(f"{member.name} leads through a link")
            content = tar.extractfile(member) if member.isfile() else None
            if content:
                _write(path, content, member.mode)
            elif member.isdir():
                path.mkdir(exist_ok=True)
            elif member.issym():
                if os.path.lexists(path):
                    path.unlink()
                path.symlink_to(member.linkname)
    assert top
    return top


def measure(path: Path) -> tuple[int, int]:
    """Files and bytes."""
    found = [os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names]
    sizes = [os.lstat(one).st_size for one in ([str(path)] if path.is_file() else found)]
    return len(sizes), sum(sizes)


def remove(path: Path) -> None:
    """A run's record goes last, so that a purge which was cut short can be repeated."""
    if path.is_dir() and not path.is_symlink():
        for one in sorted(path.iterdir(), key=lambda one: one.name == "record.json"):
            remove(one)
        with contextlib.suppress(FileNotFoundError):  # in a bucket, an empty folder is gone already
            path.rmdir()
    elif os.path.lexists(path):
        path.unlink()


def main(verb: str, path: str, *more: str) -> None:
    if verb == "pack":
        pack(Path(path), sys.stdout.buffer, "follow" in more)
    elif verb == "unpack":
        sys.stdout.buffer.write(os.fsencode(unpack(sys.stdin.buffer, path, "force" in more)))
    elif verb == "measure":
        for one in (path, *more):
            print(*measure(Path(one)))
    else:
        for one in (path, *more):
            remove(Path(one))


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except (OSError, tarfile.TarError) as error:
        print(error, file=sys.stderr, flush=True)
        # A container runtime reports no exit while input is waiting. The sender stops on hearing the error.
        while sys.argv[1] == "unpack" and select.select([0], [], [], 2)[0] and os.read(0, 1 << 16):
            pass
        sys.exit(REFUSED)
