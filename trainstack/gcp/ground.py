"""What a project held before a stack's first update. It is looked up once, and kept in the receipt."""

from collections.abc import Iterable

from ..errors import Findings
from ..hardware.gke import MACHINES
from ..hardware.profile import Profile
from ..model.location import GcpPlace
from ..model.stored import Stored
from . import google

COMPUTE = "https://compute.googleapis.com/compute/v1/projects"
SYSTEM_MACHINE = "n2-standard-4"
FILESTORE_GIB = 1024  # the least that Basic HDD has
MONTHLY = {"GKE": 0.10 * 730, "a system node": MACHINES[SYSTEM_MACHINE].price * 730}
FILESTORE_MONTHLY = 0.16 * FILESTORE_GIB


class GcpGround(Stored, frozen=True):
    """Storage that an earlier life of the stack left is used as it is, and not declared again."""

    zone: str  # of the file server and the system nodes
    gpu_zones: dict[str, tuple[str, ...]]  # by accelerator
    file_server: str | None = None  # its address
    has_network: bool = False
    has_bucket: bool = False


def _first_look(place: GcpPlace, findings: Findings) -> GcpGround:
    def is_ours(thing: dict[str, dict[str, str]]) -> bool:
        return place.labels.items() <= thing.get("labels", {}).items()

    region = google.get(f"{COMPUTE}/{place.project}/regions/{place.region}")
    if region is None:
        findings.add("gcp.region", place.region, f"project {place.project} has no such region", "check both.")
        findings.raise_problems()
    listed = google.pages(f"https://file.googleapis.com/v1/projects/{place.project}/locations/-/instances")
    servers = [one for page in listed for one in page.get("instances", []) if is_ours(one)]
    servers = [one for one in servers if one["name"].split("/")[3].startswith(f"{place.region}-")]
    if len(servers) > 1:
        findings.add("gcp.name", place.name, "several Filestore instances have its label", "leave it on one.")
    bucket = google.get(f"{google.STORAGE}/storage/v1/b/{place.bucket}")
    if bucket and not is_ours(bucket):
        findings.add(
            "gcp.name", place.name, f"bucket {place.bucket} exists without its label", "choose another name."
        )
    zones = sorted(url.rpartition("/")[2] for url in (region or {})["zones"])
    return GcpGround(
        zone=servers[0]["name"].split("/")[3] if servers else zones[0],
        gpu_zones={},
        file_server=servers[0]["networks"][0]["ipAddresses"][0] if servers else None,
        has_network=google.get(f"{COMPUTE}/{place.project}/global/networks/{place.prefix}") is not None,
        has_bucket=bucket is not None,
    )


def _zones_with(accelerator: str, place: GcpPlace) -> tuple[str, ...]:
    found = google.pages(
        f"{COMPUTE}/{place.project}/aggregated/acceleratorTypes", filter=f"name={accelerator}"
    )
    zones = (
        scope.removeprefix("zones/")
        for page in found
        for scope, one in page.get("items", {}).items()
        if "acceleratorTypes" in one
    )
    return tuple(sorted(zone for zone in zones if zone.rpartition("-")[0] == place.region))


def survey(
    place: GcpPlace, profiles: Iterable[Profile], earlier: GcpGround | None, findings: Findings
) -> GcpGround:
    ground = earlier or _first_look(place, findings)
    zones = dict(ground.gpu_zones)
    for profile in profiles:
        if accelerator := MACHINES[profile.instance_types[0]].accelerator:
            zones[accelerator] = zones.get(accelerator) or _zones_with(accelerator, place)
            if not zones[accelerator]:
                fix = "list the others in `profiles`, or use another region."
                findings.add("profiles", profile.name, f"{place.region} has no {accelerator}", fix)
    return ground.replace(gpu_zones=zones)


def describe_platform(place: GcpPlace, ground: GcpGround) -> str:
    listed = ", ".join(f"{name} ${cost:.0f}" for name, cost in MONTHLY.items())
    data = f"the data on {ground.file_server}" if ground.file_server else "a file server of its own"
    return (
        f"Idle, platform {place.name} costs about ${sum(MONTHLY.values()):.0f} a month ({listed}). "
        f"It uses {data}, which costs ${FILESTORE_MONTHLY:.0f} a month more, also after `destroy`."
    )
