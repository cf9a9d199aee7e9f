"""The Helm charts of Trainer, JobSet and Kueue, with images of the controllers that the bed builds.

Each chart is in its controller's Go module. It is packaged as its makers' releases do, and not edited.
"""

import json
import shutil
from pathlib import Path

from . import images, programs
from .programs import CACHE, building, is_cached, run

TRAINER = programs.trainer("2.3")
CONTROLLERS = {"trainer": TRAINER, "jobset": programs.JOBSET, "kueue": programs.KUEUE}
LWS = ("sigs.k8s.io/lws", "v0.8.0")  # Kueue is built with it. Trainer's chart must hold it, turned off


def _package(chart: Path, version: str, into: Path) -> Path:
    helm = programs.conda("helm-4.2", "kubernetes-helm=4.2") / "bin" / "helm"
    run(helm, "package", chart, f"--version={version.removeprefix('v')}", f"--destination={into}")
    return into / f"{chart.name}-{version.removeprefix('v')}.tgz"


def _package_charts(scratch: Path, folder: Path) -> None:
    charts = {
        name: programs.module_folder(one.module, one.version) / "charts" for name, one in CONTROLLERS.items()
    }
    trainer = shutil.copytree(charts["trainer"] / "kubeflow-trainer", scratch / "kubeflow-trainer")
    _package(charts["jobset"] / "jobset", programs.JOBSET.version, trainer / "charts")
    _package(programs.module_folder(*LWS) / "charts" / "lws", LWS[1], trainer / "charts")
    _package(trainer, TRAINER.version, folder).rename(folder / "trainer.tgz")
    _package(charts["kueue"] / "kueue", programs.KUEUE.version, folder).rename(folder / "kueue.tgz")


def _make_images(parts: Path, archive: Path) -> None:
    """Each holds only /manager, which is what the charts run."""
    parts.mkdir()
    manifest = []
    for name, controller in CONTROLLERS.items():
        built = programs.controller(controller)
        run("tar", "-cf", parts / f"{name}.tar", "--transform=s,controller,manager,", "controller", cwd=built)
        manifest.append(images.describe(parts, f"localhost/{name}:1", [f"{name}.tar"], User="65532"))
    (parts / "manifest.json").write_text(json.dumps(manifest))
    run("tar", "-cf", archive, *sorted(path.name for path in parts.iterdir()), cwd=parts)


def prepared() -> Path:
    """A folder with trainer.tgz, kueue.tgz, and their images in images.tar."""
    folder = CACHE / "-".join(["charts", *(one.version for one in CONTROLLERS.values())])
    if not is_cached(folder):
        with building(folder) as scratch:
            folder.mkdir()
            _package_charts(scratch, folder)
            _make_images(scratch / "images", folder / "images.tar")
    return folder


def import_images() -> None:
    run("ctr", "--namespace=k8s.io", "images", "import", prepared() / "images.tar")
