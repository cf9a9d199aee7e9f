"""Installs into a virtual environment with uv, or with pip where uv cannot be had."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from ..hosts.base import complain
from . import indexes
from .base import Base
from .cache import built_once

DEFINITIONS = ("pyproject.toml", "setup.py")


class InstallError(Exception):
    pass


def _pip_path(scratch: Path) -> Path | None:
    """A place for PYTHONPATH that has pip and nothing else: the base's, or the one for new environments."""
    found = importlib.util.find_spec("pip")
    if found and found.origin:
        link = scratch / "tools" / "pip"
        link.parent.mkdir()
        link.symlink_to(Path(found.origin).parent)
        return link.parent
    places = (Path(sysconfig.get_path("stdlib"), "ensurepip/_bundled"), Path("/usr/share/python-wheels"))
    return next((wheel for place in places for wheel in place.glob("pip-*.whl")), None)


class Installer:
    def __init__(self, base: Base, cache: Path, scratch: Path, venv: Path, cwd: Path) -> None:
        self._base = base
        self._venv = venv
        self._cwd = cwd
        self._python = str(venv / "bin" / "python")
        self._pip = _pip_path(scratch)
        self._env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        self._env.update(VIRTUAL_ENV=str(venv), PATH=f"{venv}/bin:{os.environ.get('PATH', os.defpath)}")
        self._uv = self._find_uv(cache)
        if not (self._uv or self._pip):
            raise InstallError(f"{sys.executable} has neither uv nor pip. Use an image or a Python with one")

    def _find_uv(self, cache: Path) -> str | None:
        def download(draft: Path, _: Path) -> None:
            patience = ["--retries=1", "--timeout=15"]
            self._run_pip("install", "--only-binary=:all:", *patience, f"--target={draft}", "uv", quiet=True)

        found = shutil.which("uv", path=f"{self._env['PATH']}:{os.path.dirname(sys.executable)}")
        if not found and self._pip:
            try:
                name = f"uv-{platform.machine()}-{platform.libc_ver()[0] or 'other'}"
                found = str(built_once(cache / name, download) / "bin" / "uv")
            except InstallError:
                complain("uv is not here and cannot be downloaded, so pip is used")
        return found

    def _run(self, command: list[str], env: dict[str, str], quiet: bool = False) -> None:
        done = subprocess.run(command, cwd=self._cwd, env={**env, **self._env}, capture_output=quiet)
        if done.returncode:
            raise InstallError(
                f"{'pip' if command[0] == self._python else 'uv'} exited with {done.returncode}"
            )

    def _run_pip(self, *words: str, quiet: bool = False) -> None:
        settings = {"PYTHONPATH": str(self._pip), "PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_NO_INPUT": "1"}
        self._run([self._python, "-m", "pip", *words], {**settings, "PIP_ROOT_USER_ACTION": "ignore"}, quiet)

    def _run_uv(self, *words: str, **settings: str) -> None:
        assert self._uv
        variables, options = indexes.for_uv(self._env)
        command = [self._uv, *words, f"--python={self._python}", "--no-progress", *options]
        self._run(command, {**variables, "UV_PYTHON_DOWNLOADS": "never", **settings})

    def install_requirements(self, file: Path) -> None:
        """A package of the base that satisfies them is kept."""
        if not self._uv:
            if file.name == "uv.lock":
                raise InstallError("uv.lock needs uv. Use an image with it, or name pyproject.toml instead")
            self._run_pip("install", *([str(file.parent)] if file.name in DEFINITIONS else ["-r", str(file)]))
            return
        with self._base.shown_to_uv(next(self._venv.glob("lib/*/site-packages"))):
            if file.name == "uv.lock":
                exactly = ("--frozen", "--inexact", "--no-dev", "--no-install-project")
                self._run_uv("sync", *exactly, UV_PROJECT_ENVIRONMENT=str(self._venv))
            elif file.name in DEFINITIONS:
                self._run_uv("pip", "install", "-r", str(file))
            else:  # written for pip, which takes the best version of all its indexes
                self._run_uv("pip", "install", "-r", str(file), UV_INDEX_STRATEGY="unsafe-best-match")

    def install_editable(self, project: Path) -> None:
        words = ("install", "--no-deps", "--editable", str(project))
        if self._uv:
            self._run_uv("pip", *words)
        else:
            self._run_pip(*words)

    def remove(self, metadata: Path) -> None:
        """Delete the files of the package that has this .dist-info folder."""
        for line in (metadata / "RECORD").read_text().splitlines():
            with contextlib.suppress(OSError):
                (metadata.parent / line.rsplit(",", 2)[0]).unlink()
        shutil.rmtree(metadata, ignore_errors=True)
