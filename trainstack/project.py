"""Where things are: a Pulumi project's files, the files that ship with trainstack, and its home."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from . import yamlfile
from .errors import TrainstackError
from .runner import files


def home() -> Path:
    given = os.environ.get("TRAINSTACK_HOME")
    return (Path(given).expanduser() if given else platformdirs.user_data_path("trainstack")).resolve()


def shipped(name: str) -> Path:
    """A folder that lies inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parent
    return package / name if (package / name).is_dir() else package.parent / name


@dataclass(frozen=True)
class Project:
    root: Path
    name: str = "trainstack"
    stack_dir: str = "stacks"

    @classmethod
    def find(cls, start: Path | None = None) -> "Project | None":
        here = (start or Path.cwd()).resolve()
        for folder in (here, *here.parents):
            if (folder / "Pulumi.yaml").is_file():
                settings = yamlfile.load(folder / "Pulumi.yaml")
                return cls(folder, str(settings.get("name")), str(settings.get("stackConfigDir") or "."))
        return None

    @classmethod
    def require(cls) -> "Project":
        project = cls.find()
        if project is None:
            raise TrainstackError(
                "No Pulumi.yaml here or above. Enter a project, or run `trainstack init DIR`."
            )
        return project

    @property
    def private(self) -> Path:
        """What belongs to this copy of the project alone. Git ignores it."""
        return self.root / ".trainstack"

    def make_private(self) -> Path:
        self.private.mkdir(exist_ok=True)
        (self.private / ".gitignore").write_text("*\n")
        return self.private

    def stack_file(self, stack: str) -> Path:
        return self.root / self.stack_dir / f"Pulumi.{stack}.yaml"

    def selected_stack(self) -> str | None:
        """What `pulumi stack select` chose, read without the backend, its lock or the passphrase."""
        key = hashlib.sha1(os.fsencode(self.root / "Pulumi.yaml"), usedforsecurity=False).hexdigest()
        pulumi_home = Path(os.environ.get("PULUMI_HOME") or Path.home() / ".pulumi")
        workspace = files.read(pulumi_home / "workspaces" / f"{self.name}-{key}-workspace.json") or {}
        selected = os.environ.get("PULUMI_STACK") or workspace.get("stack")
        return str(selected).rpartition("/")[2] if selected else None
