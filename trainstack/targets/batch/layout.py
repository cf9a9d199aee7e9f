"""What a Batch platform offers, and how it publishes that. Pure."""

import base64
import json
import math
import zlib

from msgspec import field

from ...hardware.profile import Profile
from ...model.identity import digest, slug
from ...model.location import AwsPlace
from ...model.spec import JobSpec
from ...model.stored import check_format
from ...runner import FORMAT
from ..offer import Offer

HELPER_PROFILE = "cpu"  # its queue is always there, to reach the file system
MAX_PUBLISHED = 8192  # an SSM parameter's limit


def queue_name(place: AwsPlace, profile: str, spot: bool) -> str:
    return place.named(f"{slug(profile)}-{digest(profile, length=4)}{'-spot' * spot}")


def max_vcpus(profile: Profile) -> int:
    """Batch limits vCPUs alone, so a limit on devices becomes that many of the largest machine."""
    top = profile.machines[-1]
    devices = top.gpus or top.neurons
    return int(max(1, profile.max_gpus // devices) * top.vcpus) if devices else profile.max_cpus


class BatchLayout(Offer, frozen=True, kw_only=True):
    helper_image: str
    # Known only once they exist, and so only in what is published.
    file_system: str = "(the platform's file system)"
    access_points: dict[str, str] = field(default_factory=dict)

    def needs(self, name: str) -> str:
        """After a change of machines, Batch replaces instances and ends the jobs on them."""
        profile = self.profiles[name]
        hardware = digest(sorted(profile.instance_types), profile.disk, length=4)
        return f"profile {name} with its present machines and disk ({hardware})"

    def provides(self) -> set[str]:
        return set(map(self.needs, self.profiles))

    def job(self, place: AwsPlace, profile: Profile, cpu: float, spot: bool, stack_scope: str) -> JobSpec:
        """Batch does not count Neuron devices, so such a job takes all of its machine's vCPUs."""
        machine = profile.machines[0]
        return JobSpec(
            namespace=self.namespace,
            platform=self.scope,
            needs=(self.needs(profile.name),),
            queue=queue_name(place, profile.name, spot),
            vcpus=math.ceil(max(cpu, machine.vcpus) if machine.neurons else cpu),
            neurons=machine.neurons,
            secrets=tuple(dict.fromkeys((self.scope, stack_scope))),
        )

    def published(self) -> str:
        packed = base64.b64encode(zlib.compress(self.to_json().encode(), 9)).decode()
        return json.dumps({"format": FORMAT, "platform": packed})

    @classmethod
    def from_published(cls, text: str) -> "BatchLayout":
        content = json.loads(text)
        check_format(content["format"], "The platform's SSM parameter")
        return cls.from_json(zlib.decompress(base64.b64decode(content["platform"])))
