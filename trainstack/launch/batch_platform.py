"""The Batch platform under a stack's runs, and a run's place on it."""

from ..config.load import RunRequest
from ..config.models import StackConfig
from ..errors import ConfigError, Findings, ForbiddenError, Problem
from ..hardware.library import Library
from ..hardware.profile import Profile
from ..location import AwsPlace
from ..spec import JobSpec
from ..targets.batch.layout import HELPER_PROFILE, MAX_PUBLISHED, BatchLayout, max_vcpus
from .resources import Share

MAX_PROFILES = 25  # a region has room for 50 queues
KILL_AFTER = 30  # seconds from Batch's SIGTERM to its SIGKILL


def provide(
    config: StackConfig, place: AwsPlace, scope: str, library: Library, connect: bool, findings: Findings
) -> BatchLayout:
    names = dict.fromkeys((HELPER_PROFILE, *(config.profiles or library.names)))
    profiles = {name: profile for name in names if (profile := library.get(name, "profiles", findings))}
    for name in [name for name in profiles if not profiles[name].instance_types]:
        del profiles[name]
        if name in (HELPER_PROFILE, *config.profiles):
            findings.add(
                "profiles", name, "it names no instance types for Batch to rent", "add instance_types to it."
            )
    layout = BatchLayout(
        scope=scope,
        shared=config.role == "platform",
        namespace=place.name,
        profiles=profiles,
        budget=config.budget,
        helper_image=config.batch.helper_image,
    )
    if len(profiles) > MAX_PROFILES or len(layout.published()) > MAX_PUBLISHED - 300:
        findings.add(
            "profiles", None, f"{len(profiles)} are more than a Batch platform can hold", "list fewer."
        )
    if connect:
        from ..targets.batch.target import read_layout

        if (published := read_layout(place)) and published.scope != scope:
            fix = "to launch there, set role to run. Otherwise choose another name."
            findings.add("aws.name", place.name, "another stack's platform has this name", fix)
    return layout


def attach(place: AwsPlace, seen: BatchLayout | None, findings: Findings) -> BatchLayout:
    """With `seen`, AWS is not asked."""
    from ..targets.batch.target import read_layout

    try:
        layout, what = seen or read_layout(place), f"no platform stack of that name is up in {place.region}"
    except ForbiddenError:
        layout, what = None, "you are not among this platform's launchers"
    if not (layout and layout.shared):
        fix = "check the name and aws.region, or ask whoever runs it. To work alone, set role to solo."
        raise ConfigError(*findings.problems, Problem("aws.name", place.name, what, fix))
    return layout


def place_job(
    request: RunRequest,
    profile: Profile,
    asked: Share,
    layout: BatchLayout,
    place: AwsPlace,
    scope: str,
    findings: Findings,
) -> JobSpec | None:
    from ..targets.batch.requests import MAX_ATTEMPTS

    run = request.config
    for key, value in {
        "priority": run.priority,
        "serviceAccount": run.service_account,
        "claims": run.claims,
    }.items():
        if value:
            findings.add(request.key(key), None, "it is for Kubernetes", "remove it.")
    if run.spot and run.nodes > 1:
        findings.add(
            request.key("spot"), "true", "Batch runs no multi-node job on spot", "remove it, or use one node."
        )
    if run.retries >= MAX_ATTEMPTS:
        what = f"Batch gives a job {MAX_ATTEMPTS} attempts"
        findings.add(request.key("retries"), run.retries, what, f"use {MAX_ATTEMPTS - 1} at most.")
    if (run.grace or 0) > KILL_AFTER:
        findings.warn(
            f"{request.key('grace')}: Batch allows {KILL_AFTER}s when it stops a job itself, as for `kill`."
        )
    if profile.name not in layout.profiles:
        fix = "add it to `profiles`, and give it instance_types."
        findings.add(request.key("profile"), profile.name, "the stack makes no queue for it", fix)
        return None
    fitting = [
        machine.vcpus for machine in profile.machines if machine.holds(asked.cpu, asked.memory, asked.gpus)
    ]
    if fitting and run.nodes > (most := max(1, int(max_vcpus(profile) // min(fitting)))):
        what = f"the queue of profile {profile.name} has room for {most} such nodes"
        findings.add(
            request.key("nodes"), run.nodes, what, "use fewer, or raise max_gpus or max_cpus in the profile."
        )
    return layout.job(place, profile, asked.cpu, run.spot, scope)
