"""What an update leaves behind: a receipt among the stack's outputs, and a note of it for the CLI."""

from pathlib import Path
from typing import Any

from ..errors import TrainstackError
from ..model.location import Location
from ..model.spec import RunSpec
from ..model.stored import Stored, check_format
from ..project import Project
from ..runner import FORMAT, files


class RunReceipt(Stored, frozen=True):
    """Enough to know a run after its record has been deleted by hand."""

    id: str
    name: str
    fingerprint: str
    profile: str
    commit: str | None

    @classmethod
    def of(cls, spec: RunSpec) -> "RunReceipt":
        return cls(
            id=spec.id, name=spec.name, fingerprint=spec.fingerprint, profile=spec.profile, commit=spec.commit
        )


class SweepReceipt(Stored, frozen=True):
    """What the trials were made from. That names them all, also those whose records have been deleted."""

    name: str
    base: dict[str, Any]
    settings: dict[str, Any]
    scripts: dict[str, tuple[str, ...]]  # what each glob matched at its launch


class Receipt(Stored, frozen=True, omit_defaults=True):
    owner: str
    scope: str
    location: Location
    role: str = "solo"
    namespaces: tuple[str, ...] = ()  # those that a platform serves
    sweep: SweepReceipt | None = None
    ground: dict[str, Any] | None = None  # a Ground or GcpGround, as the location says
    runs: tuple[RunReceipt, ...] = ()

    @property
    def sweep_settings(self) -> dict[str, Any]:
        return self.sweep.settings if self.sweep else {}

    def __str__(self) -> str:
        """The format comes first. That also keeps Pulumi from spreading the JSON over a screenful."""
        return f"{FORMAT} {self.to_json()}"

    @classmethod
    def parse(cls, text: str) -> "Receipt":
        version, _, body = text.partition(" ")
        check_format(version, "This stack")
        return cls.from_json(body)


class Note(Stored, frozen=True):
    """Holds no secret, so the CLI needs neither the stack's lock nor its passphrase."""

    receipt: Receipt
    offer: dict[str, Any] | None = None  # a Layout or BatchLayout, likewise
    last: str | None = None  # the run launched last
    pending: bool = False  # an update began, and has not written its outputs

    @staticmethod
    def _path(project: Project, stack: str) -> Path:
        return project.private / "stacks" / f"{stack}.json"

    @classmethod
    def read(cls, project: Project, stack: str) -> "Note | None":
        path = cls._path(project, stack)
        try:
            stored = files.read(path)
            return cls.from_data(stored) if stored else None
        except ValueError:
            raise TrainstackError(
                f"{path} is damaged. Delete it; the next `pulumi up` writes it again."
            ) from None

    def write(self, project: Project, stack: str) -> None:
        project.make_private()
        self._path(project, stack).parent.mkdir(exist_ok=True)
        files.write(self._path(project, stack), self.to_data())
