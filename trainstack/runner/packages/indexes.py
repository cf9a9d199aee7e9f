"""Hands pip's index settings to uv, which reads only its own."""

from __future__ import annotations

import configparser
import contextlib
import os
import sys
from collections.abc import Mapping
from pathlib import Path

VARIABLES = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "find-links": "UV_FIND_LINKS",
    "trusted-host": "UV_INSECURE_HOST",
    "constraint": "UV_CONSTRAINT",
    "cert": "SSL_CERT_FILE",
    "client-cert": "SSL_CLIENT_CERT",
    "proxy": "ALL_PROXY",
}


def _user_config(env: Mapping[str, str]) -> Path:
    return Path(env.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"))


def _pip_settings(env: Mapping[str, str]) -> dict[str, str]:
    """From its files, in pip's order, and then from its variables."""
    shared = [Path(one, "pip/pip.conf") for one in env.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":")]
    users = [Path(os.path.expanduser("~/.pip/pip.conf")), _user_config(env) / "pip/pip.conf"]
    given, parser = env.get("PIP_CONFIG_FILE"), configparser.RawConfigParser(strict=False)
    if given != os.devnull:
        paths = [*shared, Path("/etc/pip.conf"), *users, Path(sys.prefix, "pip.conf")]
        with contextlib.suppress(configparser.Error, ValueError):
            parser.read([*paths, given] if given else paths, encoding="utf-8-sig")
    sections = (parser[name] for name in ("global", "install") if name in parser)
    pairs = [pair for section in sections for pair in section.items()]
    pairs += [(name[4:], value) for name, value in env.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-"): value for name, value in pairs if value.strip()}


def for_uv(env: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """Variables and options. What the user has set for uv itself stands."""
    settings = _pip_settings(env)
    own_files = (_user_config(env) / "uv/uv.toml", Path("/etc/uv/uv.toml"))
    if "UV_DEFAULT_INDEX" in env or any(path.is_file() and "index" in path.read_text() for path in own_files):
        settings.pop("index-url", None)
    if "find-links" in settings:  # pip passes over a folder that is not there, and uv fails
        places = (
            one for one in settings["find-links"].split() if not one.startswith("/") or os.path.exists(one)
        )
        settings["find-links"] = ",".join(places)
    found = {
        variable: " ".join(settings[name].split())
        for name, variable in VARIABLES.items()
        if settings.get(name) and variable not in env
    }
    no_index = settings.get("no-index", "").strip().lower() in ("1", "true", "yes", "on")
    return found, ["--no-index"] if no_index else []
