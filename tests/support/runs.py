"""Specs and runs without Pulumi."""

from trainstack.config.load import load
from trainstack.errors import Findings
from trainstack.launch.resolve import resolve
from trainstack.launch.site import find_site
from trainstack.project import Project


def loaded(settings):
    findings = Findings()
    result = load(settings, findings)
    findings.raise_problems()
    return result


def try_spec(root, settings=None, name="test-run", **run):
    findings = Findings()
    loaded = load({**(settings or {}), **{f"run.{key}": str(value) for key, value in run.items()}}, findings)
    site = find_site(loaded.config, Project(root), "dev", findings, scope="abcd1234", connect=False)
    return resolve(loaded.requests[0], name, site, findings), findings


def make_spec(root, settings=None, name="test-run", **run):
    resolved, findings = try_spec(root, settings, name, **run)
    findings.raise_problems()
    return resolved
