"""Who is launching, where to, and onto which platform."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, cast

from ..code.archive import Contents
from ..code.selection import Selection
from ..code.stage import stage
from ..config.models import StackConfig
from ..errors import Findings, InvalidError, TrainstackError
from ..hardware.library import Library
from ..hardware.profile import Profile
from ..model.identity import digest, local_user
from ..model.location import Location
from ..model.spec import CodeSpec, RunSpec, Status
from ..project import Project
from ..targets.offer import Offer
from ..targets.planner import Destination, Search, planner_for
from .receipt import Note, Receipt

if TYPE_CHECKING:
    from ..aws.ground import Ground
    from ..gcp.ground import GcpGround
    from ..targets.kubernetes.platform import Layout

Packed = tuple[CodeSpec, Path, Contents]


@dataclass(frozen=True)
class Site(Destination):
    project: Project
    stack: str
    owner: str
    ground: "Ground | GcpGround | None" = None  # where the stack makes things in a cloud
    planned: list[RunSpec] = field(default_factory=list)  # new runs, where each TrainJob is planned alone

    @property
    def layouts(self) -> "tuple[Layout, ...]":
        """The offers, on a target whose platform has namespaces."""
        return cast("tuple[Layout, ...]", self.offers if self.target.traits.namespaces else ())

    @property
    def layout(self) -> "Layout | None":
        return self.layouts[0] if self.layouts else None

    @cached_property
    def stage(self) -> Callable[[str, str | None, str | None, Selection], Packed]:
        """Packs a repo, ref, login and selection once, however many runs use them."""

        @cache
        def once(
            repo: str, ref: str | None, credentials: str | None, selection: Selection
        ) -> Packed | InvalidError:
            try:
                code, archive = stage(repo, ref, credentials, self.project.root, selection)
            except InvalidError as error:
                return error
            return code, archive, Contents(archive)

        def staged(repo: str, ref: str | None, credentials: str | None, selection: Selection) -> Packed:
            if isinstance(found := once(repo, ref, credentials, selection), InvalidError):
                raise found.with_traceback(None)
            return found

        return staged

    @property
    def caps(self) -> dict[str, float]:
        """The budgets that the stack's live runs must keep within together, by their keys."""
        platforms = self.offer.budget if self.offer and self.config.role == "run" else None
        found = {"budget": self.config.budget, "the platform's budget": platforms}
        return {key: cap for key, cap in found.items() if cap is not None}

    @cached_property
    def known_runs(self) -> dict[str, Status]:
        """Everyone's, as they were when first asked for."""
        return {run.name: run for run in self.target.runs()}

    @property
    def offered(self) -> dict[str, Profile] | None:
        """The profiles that a `run` stack is held to."""
        return self.offer.profiles if self.config.role == "run" and self.offer else None

    @cached_property
    def library(self) -> Library:
        return Library(self.project.root, self.offered, self.config.made_cluster == "gke")


def current_owner(config: StackConfig, earlier: Receipt | None, connect: bool = True) -> str:
    given = config.owner or os.environ.get("LAUNCHER_ID") or (earlier.owner if earlier else None)
    if given or not (config.on_aws and connect):
        return given or local_user()
    from ..aws.account import login

    return login(config.aws.region, config.aws.profile).owner()


def _check_stays_in_its_cloud(old: Location | None, found: Location) -> None:
    """One update would need the old platform gone, and the new one there, at the same time."""
    if old and old.cloud and not old.within("").same_place(found.within("")):
        raise TrainstackError(
            f"This stack is in {old}. To move it, put its target and its cloud's keys back, "
            "and run `pulumi destroy` first. Its data stays."
        )


def _ground(
    config: StackConfig,
    location: Location,
    offers: Sequence[Offer],
    earlier: Receipt | None,
    findings: Findings,
) -> "Ground | GcpGround | None":
    pinned = earlier.ground if earlier else None  # a stack never moves between clouds
    if location.gcp:
        from ..gcp import ground as gcp

        known = gcp.GcpGround.from_data(pinned) if pinned else None
        return gcp.survey(location.gcp, offers[0].profiles.values(), known, findings)
    if location.aws:
        from ..aws import ground as aws

        neuron = any(profile.has_neurons for profile in offers[0].profiles.values())
        found = aws.Ground.from_data(pinned) if pinned else None
        return aws.survey(
            location.aws, config.aws, found, eks=config.makes_eks, neuron=neuron, findings=findings
        )
    return None


def find_site(
    config: StackConfig,
    project: Project,
    stack: str,
    findings: Findings,
    earlier: Receipt | None = None,
    *,
    scope: str | None = None,
    connect: bool = True,
    note: Note | None = None,
    provisioning: bool = True,
) -> Site:
    """Without `connect`, the platform is taken to be as the note has it. Only a new `run` stack must ask.

    Without `provisioning`, the cloud is not asked what a platform would be built on.
    """
    planner, last = planner_for(config, findings), note.receipt.location if note else None
    seen = (
        planner.remembered_offer(note.offer)
        if note and note.offer and last and last.target == config.target
        else None
    )
    connect = connect or (config.role == "run" and not seen)
    owner = current_owner(config, earlier, connect)
    scope = scope or (earlier.scope if earlier else digest(owner, stack, str(project.root)))
    recorded = earlier.location if earlier and earlier.location.target == config.target else None
    location = planner.locate(Search(stack, owner, recorded, last, connect))
    _check_stays_in_its_cloud(earlier.location if earlier and connect else None, location)
    library = Library(project.root, gke=config.made_cluster == "gke")
    for name in set(config.profiles) - set(library.names):
        library.get(name, "profiles", findings)
    config = planner.complete(location)
    offers = planner.offers(location, scope, library, seen, connect)
    builds = connect and provisioning and config.role != "run"
    ground = _ground(config, location, offers, earlier, findings) if builds else None
    return Site(config, scope, location, offers, project, stack, owner, ground)
