"""The real `trainstack ui`, and Debian's Chromium, which can resolve no name."""

import contextlib
import os
import shutil
import subprocess
import urllib.error
import urllib.request

import pytest

from testbed import programs

from .stacks import CLI

OFFLINE = ("--disable-quic", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")


@contextlib.contextmanager
def serving(*options, cwd=None, env=None):
    """Gives its process, with `url`."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([CLI, "ui", *options], cwd=cwd, env=os.environ | (env or {}), **pipes) as server:
        server.url = server.stdout.readline().strip()
        try:
            yield server
        finally:
            server.terminate()
            server.said = server.stderr.read()
    assert "Traceback" not in server.said, server.said


def get(url, method="GET", **headers):
    """The status and the body."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(url, headers=headers, method=method)) as answer:
            return answer.status, answer.read()
    except urllib.error.HTTPError as error:
        return error.code, error.read()


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    if not shutil.which("chromium") and os.geteuid() == 0 and shutil.which("apt-get"):
        programs.install_debian_packages(("chromium", "fonts-dejavu-core"))
    if not shutil.which("chromium"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
