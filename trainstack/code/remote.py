"""Pins a ref of a git repository to a commit, and checks it out with submodules and LFS files."""

import re
from dataclasses import dataclass
from pathlib import Path

from ..errors import InvalidError, nearest
from .git import Git, GitError


class UnknownRefError(InvalidError):
    pass


@dataclass(frozen=True)
class Pin:
    ref: str
    commit: str  # may be abbreviated until it is checked out
    named: bool  # a branch or tag, not a bare commit


def pin(git: Git, url: str, ref: str | None, timeout: float = 120) -> Pin:
    commits, default = {}, "HEAD"
    patterns = ["HEAD", "refs/heads/*", "refs/tags/*", *([ref] if ref and ref.startswith("refs/") else [])]
    for line in git.run("ls-remote", "--symref", "--", url, *patterns, timeout=timeout).splitlines():
        target, name = line.split("\t")
        if not target.startswith("ref: "):
            commits[name.removesuffix("^{}")] = target  # a tag's commit comes after the tag itself
        elif name == "HEAD":
            default = target.removeprefix("ref: refs/heads/")
    for name in (f"refs/heads/{ref}", f"refs/tags/{ref}", ref) if ref else ("HEAD",):
        if name in commits:
            return Pin(ref or default, commits[name], named=True)
    if ref and re.fullmatch(r"[0-9a-fA-F]{4,64}", ref):
        return Pin(ref, ref.lower(), named=False)
    names = [name.split("/", 2)[-1] for name in commits if name != "HEAD"]
    if not names:
        raise InvalidError("the repository has no commits", "push the code first.")
    match = nearest(ref or "main", names)
    fix = f"did you mean {match}?" if match else f"push it, or use one such as {', '.join(names[:5])}."
    raise UnknownRefError(f"no such branch or tag in {url}" if ref else f"{url} has no default branch", fix)


def check_out(git: Git, url: str, pinned: Pin, folder: Path) -> str:
    """Fill an empty folder, and return the full commit."""
    git.run("init", "-q", cwd=folder)
    git.run("remote", "add", "--", "origin", url, cwd=folder)
    if git.ask("fetch", "-q", "--depth=1", "origin", pinned.commit, cwd=folder) is None:
        git.run("fetch", "-q", "--tags", "origin", cwd=folder)  # abbreviated, or the server wants a ref
    commit = git.ask("rev-parse", "--verify", "-q", f"{pinned.commit}^{{commit}}", cwd=folder)
    if commit is None:
        raise UnknownRefError(f"no such branch, tag or commit in {url}", "push it, or correct it.")
    git.run("checkout", "-q", "--detach", commit, cwd=folder)
    checkouts = [folder]
    if (folder / ".gitmodules").exists():
        git.run("submodule", "update", "-q", "--init", "--recursive", cwd=folder)
        paths = git.run("submodule", "foreach", "-q", "--recursive", "pwd", cwd=folder)
        checkouts += map(Path, paths.splitlines())
    for checkout in checkouts:
        _fetch_large_files(git, checkout)
    return commit


def _fetch_large_files(git: Git, checkout: Path) -> None:
    if not git.run("ls-files", ":(attr:filter=lfs)", cwd=checkout):
        return
    try:
        git.run("lfs", "version", cwd=checkout)
    except GitError:
        raise InvalidError("the repository uses Git LFS", "install git-lfs on this machine.") from None
    git.run("lfs", "install", "--local", "--skip-repo", cwd=checkout)
    git.run("lfs", "pull", cwd=checkout)
