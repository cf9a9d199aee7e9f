"""What any platform offers to runs."""

from ..hardware.profile import Profile
from ..model.stored import Stored


class Offer(Stored, frozen=True):
    """A `platform` stack publishes one, and `run` stacks read it."""

    scope: str  # of the stack that provides it
    shared: bool
    namespace: str
    profiles: dict[str, Profile]
    budget: float | None = None

    def provides(self) -> set[str]:
        """Whatever a run may have among its needs."""
        raise NotImplementedError
