"""A local folder as it stands: tracked and new files, less what git ignores."""

import tempfile
from pathlib import Path

from .archive import check_count
from .git import Git

LIST = ("ls-files", "-z", "--cached", "--others", "--exclude-standard")


def _in_repo(git: Git, folder: Path) -> bool:
    """A folder that the repo around it ignores counts as lying outside it."""
    if git.ask("rev-parse", "--is-inside-work-tree", cwd=folder) != "true":
        return False
    return (folder / ".git").exists() or git.ask("check-ignore", "-q", ".", cwd=folder) is None


def list_files(git: Git, folder: Path) -> list[str]:
    if _in_repo(git, folder):
        listing = git.run(*LIST, cwd=folder)
    else:
        with tempfile.TemporaryDirectory() as empty:  # an empty repo makes git apply the .gitignore files
            git.run("init", "-q", "--bare", empty)
            listing = git.run("--git-dir", empty, "--work-tree", ".", *LIST, cwd=folder)
    names, listed = [], dict.fromkeys(filter(None, listing.split("\0")))
    check_count(listed)
    for name in listed:
        path = folder / name
        if not path.is_symlink() and (path / ".git").exists():  # a submodule, or a repo inside the repo
            names += [f"{name.rstrip('/')}/{inner}" for inner in list_files(git, path)]
        else:
            names.append(name)
    return names


def position(git: Git, folder: Path) -> tuple[str | None, str | None, bool]:
    """The folder's branch and commit, and whether it differs from that commit."""
    commit = git.ask("rev-parse", "--verify", "-q", "HEAD", cwd=folder) if _in_repo(git, folder) else None
    if commit is None:
        return None, None, True
    branch = git.ask("symbolic-ref", "--short", "-q", "HEAD", cwd=folder)
    return branch or commit, commit, bool(git.run("status", "--porcelain", "--", ".", cwd=folder))
