"""Builds the bed's container images without a registry. None of them holds git."""

import hashlib
import json
import shutil
from pathlib import Path

from .programs import CACHE, building, conda, is_cached, run

PAUSE = "localhost/pause:1"
PYTHON = "localhost/python:1"  # Debian with python3 and nginx
TORCH = "localhost/torch:1"  # the same, with torch and scikit-learn first on PATH
SYSTEM_PATH = "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def _describe(folder: Path, tag: str, layers: list[str], settings: dict[str, list[str]]) -> dict[str, object]:
    digests = []
    for layer in layers:
        with (folder / layer).open("rb") as file:
            digests.append("sha256:" + hashlib.file_digest(file, "sha256").hexdigest())
    config = {
        "os": "linux",
        "architecture": run("dpkg", "--print-architecture").strip(),
        "config": settings,
        "rootfs": {"type": "layers", "diff_ids": digests},
    }
    name = f"{Path(layers[-1]).stem}.json"
    (folder / name).write_text(json.dumps(config))
    return {"Config": name, "RepoTags": [tag], "Layers": layers}


def archive() -> Path:
    """All the images, in the format that `docker save` writes."""
    folder = CACHE / "images-2"
    if not is_cached(folder):
        torch = conda("torch-1")
        with building(folder) as parts:
            shutil.copy("/usr/bin/catatonit", parts / "pause")
            run("tar", "-cf", "pause.tar", "--remove-files", "pause", cwd=parts)
            debian = (
                "--variant=essential",
                "--include=python3,nginx-light,ca-certificates,libstdc++6",
                "--dpkgopt=path-exclude=/usr/share/doc/*",
            )
            run("unshare", "--mount", "mmdebstrap", *debian, "bookworm", parts / "python.tar")
            unused = ("--exclude=*.a", "--exclude=include", "--exclude=tests")
            run("tar", "-cf", parts / "torch.tar", *unused, r"--transform=s,^\.,opt/torch,S", ".", cwd=torch)
            manifest = [
                _describe(parts, PAUSE, ["pause.tar"], {"Entrypoint": ["/pause", "-P"]}),
                _describe(parts, PYTHON, ["python.tar"], {"Env": [f"PATH={SYSTEM_PATH}"]}),
                _describe(
                    parts, TORCH, ["python.tar", "torch.tar"], {"Env": [f"PATH=/opt/torch/bin:{SYSTEM_PATH}"]}
                ),
            ]
            (parts / "manifest.json").write_text(json.dumps(manifest))
            folder.mkdir()
            run(
                "tar", "-cf", folder / "images.tar", *sorted(path.name for path in parts.iterdir()), cwd=parts
            )
    return folder / "images.tar"
