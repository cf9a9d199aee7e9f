"""Asks a stack's target what it has already, and what it lacks."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ..errors import Findings
from ..targets.checks import Check
from .site import Site, api_at

if TYPE_CHECKING:
    from ..targets.kubernetes.survey import Survey


def survey_cluster(site: Site, findings: Findings) -> list["Survey"]:
    from ..targets.kubernetes.survey import Survey

    api = api_at(site.location)
    surveys = [Survey(api.within(layout.namespace), site.config, layout, findings) for layout in site.layouts]
    for survey in surveys:
        survey.check_platform()
    return surveys


def examine_target(site: Site, findings: Findings) -> Iterator[Check]:
    if site.layouts:
        from ..targets.kubernetes.prerequisites import examine

        for survey in survey_cluster(site, findings):
            yield from examine(survey.api, survey.layout)
