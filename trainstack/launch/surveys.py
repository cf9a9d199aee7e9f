"""Asks a stack's target what it has already, and what it lacks."""

import shutil
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ..errors import Findings
from ..targets.batch.layout import BatchLayout
from ..targets.checks import Check, check
from ..targets.kubernetes.clouds import login_command
from .site import Site, api_at

if TYPE_CHECKING:
    from ..targets.kubernetes.survey import Survey


def survey_cluster(site: Site, findings: Findings) -> list["Survey"]:
    from ..targets.kubernetes.survey import Survey

    api = api_at(site.location)
    if site.location.cloud and not shutil.which(command := login_command(site.location.cloud)[0]):
        findings.add(
            "kubernetes.cluster",
            site.config.made_cluster,
            f"`{command}` logs in to it, and is not on PATH",
            "install it.",
        )
    if api is None:
        return []
    surveys = [Survey(api.within(layout.namespace), site.config, layout, findings) for layout in site.layouts]
    for survey in surveys:
        survey.check_platform()
    return surveys


def examine_target(site: Site, findings: Findings) -> Iterator[Check]:
    if site.location.target == "slurm":
        partitions = ", ".join(pool.name for pool in site.target.capacity().pools)
        yield check(
            "slurm", True, f"cluster {site.location.cluster} has {partitions}; runs are in {site.location}"
        )
    if place := site.location.aws:
        yield check("aws", True, f"platform {place.name}, in account {place.account} and {place.region}")
        if isinstance(site.offer, BatchLayout):
            from ..targets.batch import machines

            yield from machines.examine(place, site.offer)
    if site.layouts and site.location.cloud:
        command = login_command(site.location.cloud)[0]
        found = shutil.which(command)
        yield check(
            "login", bool(found), found or f"{command} not found", "Install it. It logs in to the cluster."
        )
    if site.layouts:
        from ..targets.kubernetes.prerequisites import examine

        for survey in survey_cluster(site, findings):
            yield from examine(survey.api, survey.layout)
