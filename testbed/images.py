"""Builds the bed's container images without a registry. None of them holds git."""

import hashlib
import json
import shutil
from functools import cache
from pathlib import Path

from .programs import CACHE, building, conda, is_cached, run

PAUSE = "localhost/pause:1"
PYTHON = "localhost/python:user"  # Debian with python3 and nginx
TORCH = "localhost/torch:user"  # the same, with torch and scikit-learn first on PATH
ROOT_PYTHON = "localhost/python:1"  # these two run as root, as most public images do
ROOT_TORCH = "localhost/torch:1"
USER = 4242  # of PYTHON and TORCH; it has no entry in /etc/passwd, and no home
SYSTEM_PATH = "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@cache
def _digest(layer: Path) -> str:
    with layer.open("rb") as file:
        return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()


def describe(folder: Path, tag: str, layers: list[str], **settings: object) -> dict[str, object]:
    config = {
        "os": "linux",
        "architecture": run("dpkg", "--print-architecture").strip(),
        "config": settings,
        "rootfs": {"type": "layers", "diff_ids": [_digest(folder / layer) for layer in layers]},
    }
    name = f"{Path(tag).name.replace(':', '-')}.json"
    (folder / name).write_text(json.dumps(config))
    return {"Config": name, "RepoTags": [tag], "Layers": layers}


def archive() -> Path:
    """All the images, in the format that `docker save` writes."""
    folder = CACHE / "images-3"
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
            manifest = [describe(parts, PAUSE, ["pause.tar"], Entrypoint=["/pause", "-P"])]
            for as_user, as_root, layers, path in (
                (PYTHON, ROOT_PYTHON, ["python.tar"], SYSTEM_PATH),
                (TORCH, ROOT_TORCH, ["python.tar", "torch.tar"], f"/opt/torch/bin:{SYSTEM_PATH}"),
            ):
                manifest += [
                    describe(parts, as_user, layers, Env=[f"PATH={path}"], User=f"{USER}:{USER}"),
                    describe(parts, as_root, layers, Env=[f"PATH={path}"]),
                ]
            (parts / "manifest.json").write_text(json.dumps(manifest))
            folder.mkdir()
            run(
                "tar", "-cf", folder / "images.tar", *sorted(path.name for path in parts.iterdir()), cwd=parts
            )
    return folder / "images.tar"
