"""`trainstack render`: what the stack's runs would submit, with no cluster and no engine."""

import sys

import yaml

from ..errors import Findings, TrainstackError
from ..identity import fingerprint, run_name
from ..launch.resolve import resolve
from ..launch.site import find_site
from ..runner.files import Json
from .session import Session


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def render(session: Session) -> list[Json]:
    project, stack = session.require_stack()
    findings = Findings()
    loaded = session.config(findings)
    earlier = session.note.receipt if session.note else None
    site = find_site(loaded.config, project, stack, findings, earlier, connect=False)
    launched = {(run.id, run.fingerprint): run.name for run in (earlier.runs if earlier else ())}
    resolved = []
    for request in loaded.requests:
        values = request.config.identity()
        name = launched.get((request.id, fingerprint(values)))
        name = name or run_name(site.owner, stack, request.id, values, taken=lambda _: False)
        resolved.append(resolve(request, name, site, findings))
    for warning in findings.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    findings.raise_problems()
    if not resolved:
        raise TrainstackError(f"Stack {stack} has no run. Set one: pulumi config set run.repo ORG/REPO")
    return [item for one in resolved if one for item in site.target.render(*one)]


def print_yaml(items: list[Json]) -> None:
    """In a terminal, the packed runner and code are left out."""
    for item in items if sys.stdout.isatty() else ():
        for name, text in item.get("binaryData", {}).items():
            item["binaryData"][name] = f"({len(text)} characters; pipe the output to get them)"
    yaml.dump_all(items, sys.stdout, _Dumper, sort_keys=False, allow_unicode=True, width=1 << 20)
