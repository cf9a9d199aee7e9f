import json

import jsonschema
import pytest
import yaml
from support.repos import ROOT


def mistakes(name, content):
    schema = json.loads((ROOT / "schemas" / f"{name}.json").read_text())
    jsonschema.Draft7Validator.check_schema(schema)
    return [error.message for error in jsonschema.Draft7Validator(schema).iter_errors(content)]


@pytest.mark.parametrize(
    ("name", "pattern"), [("stack", "stacks/Pulumi.example-*"), ("profile", "profiles/*.yaml")]
)
def test_the_shipped_files_fit(name, pattern):
    assert {len(mistakes(name, yaml.safe_load(path.read_text()))) for path in ROOT.glob(pattern)} == {0}


@pytest.mark.parametrize(
    ("config", "fits"),
    [
        ({"trainstack:run.repo": "a/b", "trainstack:runs.x.env.A": 1, "aws:region": "us-east-1"}, True),
        ({"trainstack:secrets.A": {"secure": "v1:x"}, "target": "Kubernetes"}, True),
        ({"trainstack:run.rpeo": "a/b"}, False),
        ({"trainstack:runs": {"x": {"gpu": 1}}}, False),
        ({"trainstack:role": "boss"}, False),
    ],
)
def test_flat_and_nested_keys_are_checked(config, fits):
    assert (mistakes("stack", {"config": config}) == []) == fits
