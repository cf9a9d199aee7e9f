"""Who is launching, where to, and onto which platform."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ..aws.ground import Ground, survey
from ..code.archive import Contents
from ..code.selection import Selection
from ..code.stage import stage
from ..config.models import StackConfig
from ..errors import Findings, InvalidError
from ..gcp import ground as gcp_ground
from ..gcp.ground import GcpGround
from ..hardware.library import Library
from ..hardware.profile import Profile
from ..identity import digest
from ..location import Location
from ..project import Project
from ..spec import CodeSpec, Status
from ..targets import Target, open_target
from ..targets.batch.layout import BatchLayout
from ..targets.kubernetes import clouds
from ..targets.kubernetes.platform import Layout
from ..targets.offer import Offer
from . import batch_platform, cluster_platform
from .locating import Locator, current_owner
from .receipt import Note, Receipt

if TYPE_CHECKING:
    from ..targets.kubernetes.api import Api

Packed = tuple[CodeSpec, Path, Contents]


@dataclass(frozen=True)
class Site:
    project: Project
    stack: str
    config: StackConfig
    owner: str
    scope: str
    location: Location
    offers: tuple[Layout | BatchLayout, ...]  # one for each namespace, and only a platform has several
    ground: Ground | GcpGround | None = None  # where the stack makes things in a cloud

    @property
    def offer(self) -> Layout | BatchLayout | None:
        return self.offers[0] if self.offers else None

    @property
    def layouts(self) -> tuple[Layout, ...]:
        return tuple(offer for offer in self.offers if isinstance(offer, Layout))

    @property
    def layout(self) -> Layout | None:
        return self.layouts[0] if self.layouts else None

    @cached_property
    def target(self) -> Target:
        return open_target(self.location)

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


def api_at(location: Location) -> "Api | None":
    """None for a cluster that the stack has yet to make."""
    from ..targets.kubernetes.target import KubernetesTarget

    target = open_target(location)
    assert isinstance(target, KubernetesTarget)
    return target.api if target.exists else None


def _noted_offer(note: Note | None) -> Offer | None:
    if not (note and note.offer):
        return None
    return (BatchLayout if note.receipt.location.target == "batch" else Layout).from_data(note.offer)


def _offers(
    config: StackConfig,
    location: Location,
    scope: str,
    library: Library,
    connect: bool,
    seen: Offer | None,
    findings: Findings,
) -> tuple[Layout | BatchLayout, ...]:
    if config.target == "batch" and location.aws:
        if config.role == "run":
            known = seen if isinstance(seen, BatchLayout) and not connect else None
            return (batch_platform.attach(location.aws, known, findings),)
        return (batch_platform.provide(config, location.aws, scope, library, connect, findings),)
    if config.target != "kubernetes":
        return ()
    api, layout = api_at(location) if connect else None, seen if isinstance(seen, Layout) else None
    if config.role == "run":
        return (cluster_platform.attach(config, api, layout, findings),)
    return cluster_platform.provide(config, scope, library, api, layout, findings)


def _ground(
    config: StackConfig,
    location: Location,
    offers: Sequence[Offer],
    earlier: Receipt | None,
    findings: Findings,
) -> Ground | GcpGround | None:
    pinned = earlier.ground if earlier else None  # a stack never moves between clouds
    if location.gcp:
        return gcp_ground.survey(
            location.gcp,
            offers[0].profiles.values(),
            GcpGround.from_data(pinned) if pinned else None,
            findings,
        )
    if location.aws:
        neuron = any(profile.has_neurons for profile in offers[0].profiles.values())
        known = Ground.from_data(pinned) if pinned else None
        return survey(location.aws, config.aws, known, eks=config.makes_eks, neuron=neuron, findings=findings)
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
) -> Site:
    """Without `connect`, the platform is taken to be as the note has it. Only a new `run` stack must ask."""
    seen = _noted_offer(note)
    wanted = config.aws.name if config.target == "batch" else config.kubernetes.namespace
    connect = connect or (config.role == "run" and not (seen and seen.shared and seen.namespace == wanted))
    owner = current_owner(config, earlier, connect)
    scope = scope or (earlier.scope if earlier else digest(owner, stack, str(project.root)))
    recorded, last = earlier.location if earlier else None, note.receipt.location if note else None
    location = Locator(config, stack, owner, recorded, last, findings, connect).locate()
    library = Library(project.root, gke=config.made_cluster == "gke")
    for name in set(config.profiles) - set(library.names):
        library.get(name, "profiles", findings)
    if config.made_cluster and location.cloud:
        config = clouds.complete(config, location.cloud)
    offers = _offers(config, location, scope, library, connect, seen, findings)
    ground = (
        _ground(config, location, offers, earlier, findings) if connect and config.role != "run" else None
    )
    return Site(project, stack, config, owner, scope, location, offers, ground)
