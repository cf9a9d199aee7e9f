"""From a run's config to its spec: stages the code, applies the profile, and finds the mistakes."""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from ..config.fields import stored_size
from ..config.load import RunRequest
from ..errors import Findings, nearest
from ..hardware.profile import Profile
from ..identity import fingerprint
from ..spec import PodSpec, RunSpec
from ..targets.batch.layout import BatchLayout
from . import resources
from .batch_platform import place_job
from .cluster_platform import place_pod
from .script_keys import check_arguments
from .site import Site
from .staging import stage

DEFAULT_GRACE = 30
MAX_ENV = 64 << 10


def _environment(request: RunRequest, profile: Profile, findings: Findings) -> dict[str, str]:
    env = {**profile.env, **request.config.env}
    if sum(len(name) + stored_size(value) for name, value in env.items()) > MAX_ENV:
        findings.add(
            request.key("env"), None, "more than 64 KiB in all", "move bulky values to a file in the repo."
        )
    for name, value in env.items():
        if re.search(r"(?i)(checkpoints?|ckpt|save)_?(dir|path|root)", name) and re.match(r"/s3(/|$)", value):
            findings.add(
                request.key(f"env.{name}"),
                value,
                "/s3 cannot rename or append to files, so saving a checkpoint there fails",
                "save under $TRAIN_CHECKPOINT_DIR. If this path is only read, rename the variable.",
            )
    return env


def _on_this_machine(request: RunRequest, asked: resources.Share, findings: Findings) -> resources.Share:
    from ..targets.local.processes import gpu_devices

    gpus = min(asked.gpus, len(gpu_devices()) // request.config.nodes) if asked.gpus else 0
    if gpus < asked.gpus:
        findings.warn(
            f"{request.key('profile')}: here each node gets {gpus} of the {asked.gpus} GPUs it asks for."
        )
    return replace(asked, gpus=gpus)


def _source(
    request: RunRequest, pod: PodSpec | None, site: Site, stopping: Collection[str], findings: Findings
) -> str | None:
    """The full name of the run to resume from."""
    wanted, key = request.config.resume_from, request.key("resumeFrom")
    if wanted is None:
        return None
    runs = site.known_runs
    matches = [wanted] if wanted in runs else [name for name in runs if name.startswith(wanted)]
    if len(matches) != 1:
        what = "several runs start so" if matches else f"no such run in {site.location}"
        close = matches or list(filter(None, [nearest(wanted, runs)]))
        findings.add(
            key, wanted, what, f"did you mean {' or '.join(close)}?" if close else "see `trainstack ps`."
        )
        return None
    source = runs[matches[0]]
    if source.live and source.name not in stopping:
        what = f"{source.name} is still {source.state}, so a copy could catch a checkpoint half written"
        findings.add(key, wanted, what, "wait for it, or kill it.")
    if (
        pod
        and source.spec.pod
        and (claim := source.spec.pod.claims["checkpoints"]) != pod.claims["checkpoints"]
    ):
        fix = f"set {request.key('claims.checkpoints')} to {claim}."
        findings.add(key, wanted, "its checkpoints are on another claim", fix)
    return source.name


def resolve(
    request: RunRequest, name: str, site: Site, findings: Findings, stopping: Collection[str] | None = None
) -> tuple[RunSpec, Path | None] | None:
    """The spec and the code archive. The spec is only fit to launch if `findings` gained no problem.

    `stopping` names the live runs that may end first. With None, the target is asked nothing.
    """
    run = request.config
    profile = site.library.get(run.profile, request.key("profile"), findings)
    staged, inputs = stage(request, profile, site, findings), check_arguments(request, findings)
    if profile is None:
        return None
    on_slurm = site.config.target == "slurm"  # whose machines and prices are not the profile's instances
    asked = resources.share(request, replace(profile, machines=()) if on_slurm else profile, findings)
    pod, job = None, None
    if site.layout:
        pod = place_pod(request, profile, asked, site.layout, site.scope, findings)
    elif isinstance(site.offer, BatchLayout) and site.location.aws:
        job = place_job(request, profile, asked, site.offer, site.location.aws, site.scope, findings)
    if site.offer:
        prices = profile.prices(asked.cpu, asked.memory, asked.gpus) or profile.prices(0, 0, 0)
        price = prices[-1] * run.nodes if prices else None
    elif on_slurm:
        price = None if profile.price is None else profile.price * run.nodes
    else:
        asked, price = _on_this_machine(request, asked, findings), 0.0
    limit, limited_by = resources.time_limit(request, price, findings)
    spec = RunSpec(
        name=name,
        id=request.id,
        owner=site.owner,
        stack=site.stack,
        scope=site.scope,
        fingerprint=fingerprint(run.identity()),
        target=site.location.target,
        profile=profile.name,
        profile_digest=profile.digest,
        code=staged.code,
        script=staged.script,
        command=run.command,
        setup=run.setup,
        config=run.config,
        device_config=staged.device_config,
        framework=run.framework,
        nodes=run.nodes,
        gpus=asked.gpus,
        cpu=asked.cpu,
        memory=asked.memory,
        shm=asked.shm,
        image=run.image or profile.image,
        env=_environment(request, profile, findings),
        spot=run.spot,
        retries=run.retries,
        grace=run.grace or DEFAULT_GRACE,
        time_limit=limit,
        limited_by=limited_by,
        price_per_hour=price,
        resume_from=run.resume_from if stopping is None else _source(request, pod, site, stopping, findings),
        idle_limit=None,
        pod=pod,
        job=job,
        ray=run.ray,
        args=run.args,
        params=run.params,
        param_style=run.param_style,
        inputs=inputs,
        packages=staged.packages,
        version=staged.version,
        outputs=staged.outputs,
        resume_when=run.resume.when if run.resume else None,
        resume_args=run.resume.args if run.resume else (),
        patterns=run.metrics.pattern if run.metrics else (),
        strict=run.strict,
        warnings=staged.warnings,
        instance_types=tuple(
            one.name
            for one in profile.machines
            if site.offer
            and one.name in profile.instance_types
            and one.holds(asked.cpu, asked.memory, asked.gpus)
        ),
    )
    if not site.offer:
        unused = {"spot": run.spot, "priority": run.priority, "serviceAccount": run.service_account}
        for key in (key for key, value in {**unused, "claims": run.claims}.items() if value):
            findings.warn(f"{request.key(key)} has no effect on target {site.config.target}.")
    if run.ray and run.framework != "ray":
        findings.add(
            request.key("ray"), run.ray, "the run does not use Ray", f"set {request.key('framework')} to ray."
        )
    if on_slurm:
        from .slurm_job import place_on_slurm

        spec = place_on_slurm(request, spec, site, stopping is not None, findings)
    return spec, staged.archive
