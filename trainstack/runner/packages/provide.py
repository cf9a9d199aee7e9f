"""Builds the layers that a run lacks, and puts its own virtual environment on top of them."""

from __future__ import annotations

from pathlib import Path

from ..files import Json
from ..folder import RunFolder
from ..hosts.base import complain
from . import layer
from .base import Base, make_venv
from .cache import built_once, name_for
from .installer import Installer, InstallError

LAYOUT = 1  # of a layer; part of its name


def _shared(request: Json, base: Base) -> Path:
    def install(installer: Installer, source: Path, packages: Path) -> None:
        complain(f"building the environment of {request['file']}, once for all runs that use it")
        installer.install_requirements(source / request["file"])
        for own in layer.installed_from(packages, source / request["project"]):
            installer.remove(own)  # it would be an earlier run's code

    folder = Path(request["cache"], name_for(LAYOUT, request["digest"], base.identity()))
    return built_once(folder, layer.builder(base, Path(request["archive"]), request["project"], [], install))


def _project(request: Json, base: Base, shared: Path) -> Path:
    def install(installer: Installer, source: Path, _: Path) -> None:
        complain("building the repo's own package")
        installer.install_editable(source / request["project"])

    folder = shared.with_name(f"{shared.name}-{name_for(request['project_digest'])}")
    return built_once(
        folder, layer.builder(base, Path(request["archive"]), request["project"], [shared], install)
    )


def _activate(request: Json, base: Base, layers: dict[str, Path]) -> None:
    """A package's own code comes before a release of it that something else pulled in."""
    venv, root = Path(request["venv"]), Path(request["root"])
    code = [path for path in (root / request["project"] / "src", root / request["project"]) if path.is_dir()]
    sites = [layers[name] / "site" for name in ("project", "shared") if name in layers]
    packages = make_venv(venv, [*(code + sites if request["project_digest"] else sites + code), *base.sites])
    for name, folder in layers.items():
        (venv / name).symlink_to(folder)
        layer.point_at_code(folder, packages, root)


def provide(request: Json) -> int:
    """`request` is from `request_for`. Without a `venv`, the layers are only built."""
    base = Base(request["across_machines"])
    try:
        layers = {"shared": _shared(request, base)}
        try:
            if request["project_digest"]:
                layers["project"] = _project(request, base, layers["shared"])
        except InstallError as error:
            text = (
                f"The repo's own package could not be built ({error}). Its code can be imported, but its "
                "version and commands are missing. The log says why; run.setup can install it another way."
            )
            complain(text)
            RunFolder(Path(request["folder"])).warn("package-not-built", text)
        if request["venv"]:
            _activate(request, base, layers)
    except (InstallError, OSError) as error:
        complain(f"run.requirements: {error}")
        return 1
    return 0
