"""JSON files that stay whole on a shared file system, whoever dies while writing them."""

from __future__ import annotations

import json
import os
import shutil
from pathlib import Path
from typing import Any, Dict

Json = Dict[str, Any]


def scratch_name(path: Path) -> Path:
    return path.with_name(f".{path.name}.{os.urandom(6).hex()}")


def make_folder(path: Path) -> None:
    """Make a folder, and those above it, in which no other user may write, whatever the umask."""
    try:
        path.mkdir(0o755, exist_ok=True)
    except FileNotFoundError:
        make_folder(path.parent)
        path.mkdir(0o755, exist_ok=True)


def closed(path: str, flags: int) -> int:
    """An opener for `open`. It makes a file that no other user may write, whatever the umask."""
    return os.open(path, flags, 0o644)


def write(path: Path, value: Json, flush: bool = True) -> None:
    write_bytes(path, json.dumps(value).encode(), flush)


def write_bytes(path: Path, content: bytes, flush: bool = True) -> None:
    scratch = scratch_name(path)
    try:
        with open(scratch, "wb", opener=closed) as file:
            file.write(content)
            if flush:
                file.flush()
                os.fsync(file.fileno())
        scratch.replace(path)
    except OSError:
        scratch.unlink(missing_ok=True)
        raise


def read(path: Path) -> Json | None:
    try:
        value: Json = json.loads(path.read_bytes())
    except FileNotFoundError:
        return None
    return value


def claim(path: Path, value: Json) -> bool:
    """Store `value` unless somebody else has. Renaming a folder is atomic and needs no hard links."""
    scratch = scratch_name(path)
    scratch.mkdir(0o755)
    try:
        write(scratch / "value.json", value)
        scratch.rename(path)
    except OSError:
        shutil.rmtree(scratch)
        if not path.is_dir():
            raise
        return False
    return True


def read_claim(path: Path) -> Json | None:
    return read(path / "value.json")


def names(folder: Path) -> set[str]:
    """List a folder. On NFS this also drops cached "no such file" answers about it."""
    try:
        return set(os.listdir(folder))
    except FileNotFoundError:
        return set()


def printable(text: str) -> str:
    """Without halves of surrogate pairs, which JSON and file names allow and UTF-8 does not."""
    return text.encode(errors="replace").decode()
