"""Fetches a provider's plugin when a stack first uses it."""

import os
import shutil
import subprocess
from importlib.metadata import version

import pulumi


def fetch_plugin(name: str) -> None:
    """Install a provider's plugin, where the project's env file has turned Pulumi's own fetching off.

    That file does so in order that `local` needs no plugin.
    """
    if os.environ.get("TRAINSTACK_FETCH_PLUGINS") != "true" or shutil.which(f"pulumi-resource-{name}"):
        return
    command = ["pulumi", "plugin", "install", "resource", name, version(f"pulumi-{name}")]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise pulumi.RunError(f"`{' '.join(command)}` failed: {done.stderr.strip()}")
