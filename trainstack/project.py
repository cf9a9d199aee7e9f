"""Where things are: a Pulumi project's files, the files that ship with trainstack, and its home."""

import hashlib
import os
import shutil
import subprocess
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
    backend: str | None = None

    @classmethod
    def find(cls, start: Path | None = None) -> "Project | None":
        here = (start or Path.cwd()).resolve()
        for folder in (here, *here.parents):
            if (folder / "Pulumi.yaml").is_file():
                settings = yamlfile.load(folder / "Pulumi.yaml")
                backend = settings.get("backend")
                url = backend.get("url") if isinstance(backend, dict) else None
                return cls(folder, str(settings.get("name")), str(settings.get("stackConfigDir") or "."), url)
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

    def stacks(self) -> list[str]:
        paths = (self.root / self.stack_dir).glob("Pulumi.*.yaml")
        return sorted(path.name.removeprefix("Pulumi.").removesuffix(".yaml") for path in paths)

    def selected_stack(self) -> str | None:
        """What `pulumi stack select` chose. It takes neither the stack's lock nor its passphrase."""
        selected = os.environ.get("PULUMI_STACK") or self._read_selection() or self._ask_selection()
        return selected.rpartition("/")[2] if selected else None

    def _read_selection(self) -> str | None:
        """Pulumi's own note of it, which is quicker than asking. Newer releases keep one for each backend."""
        pulumi_home = os.environ.get("PULUMI_HOME")
        if not pulumi_home and Path(os.path.expanduser(f"~{os.environ.get('USER', '')}")) != Path.home():
            return None  # Pulumi's releases disagree on which home counts
        key = hashlib.sha1(os.fsencode(self.root / "Pulumi.yaml"), usedforsecurity=False).hexdigest()
        folder = Path(pulumi_home or Path.home() / ".pulumi") / "workspaces"
        workspace = files.read(folder / f"{self.name}-{key}-workspace.json") or {}
        by_backend = workspace.get("stacks") or {self.backend: workspace.get("stack")}
        selected: str | None = by_backend.get(os.environ.get("PULUMI_BACKEND_URL") or self.backend)
        return selected

    def _ask_selection(self) -> str | None:
        if not shutil.which("pulumi"):
            return None
        command = ["pulumi", "stack", "--show-name", "--non-interactive"]
        env = {**os.environ, "PULUMI_SKIP_UPDATE_CHECK": "true"}
        done = subprocess.run(command, cwd=self.root, env=env, capture_output=True, text=True)
        return None if done.returncode else done.stdout.strip()
