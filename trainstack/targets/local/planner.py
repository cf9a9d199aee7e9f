"""Where `local` keeps its runs, and what a run gets of this machine."""

from dataclasses import replace

from ...config.load import RunRequest
from ...hardware.profile import Profile
from ...model.location import Location
from ...project import home
from .. import resources
from ..planner import Planner, Search


class LocalPlanner(Planner):
    def locate(self, search: Search) -> Location:
        recorded = search.recorded
        if recorded and recorded.home != str(home()):
            self.findings.warn(
                f"This stack keeps its runs in {recorded.home} until it is destroyed, not in {home()}."
            )
        return recorded or Location(target="local", home=str(home()))

    def size(self, request: RunRequest, profile: Profile) -> tuple[resources.Share, float | None]:
        from .processes import gpu_devices

        asked = resources.share(request, profile, self.findings)
        gpus = min(asked.gpus, len(gpu_devices()) // request.config.nodes) if asked.gpus else 0
        if gpus < asked.gpus:
            self.findings.warn(
                f"{request.key('profile')}: here each node gets {gpus} of the {asked.gpus} GPUs it asks for."
            )
        return replace(asked, gpus=gpus), 0.0


PLANNER = LocalPlanner
