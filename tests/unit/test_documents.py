"""A key whose value is free YAML keeps its numbers, booleans and key case, however it is given."""

import json

import pytest
from pydantic import TypeAdapter, ValidationError

from trainstack.config import keys, sources
from trainstack.config.fields import Document, explain
from trainstack.errors import Findings

MEANT = {"A.b": {"n": 1, "s": "1", "f": 1.5, "on": True, "t": "true", "mode": 256}, "l": [{"x": 2}, 3, None]}
YAML = "{A.b: {n: 1, s: '1', f: 1.50, on: true, t: 'true', mode: 0400}, l: [{x: 2}, 3, null]}"


def read(value):
    flattener = keys._Flattener(Findings())
    flattener.leaf(("values",), keys.bare(Document), value)
    flattener.findings.raise_problems()
    return json.dumps(TypeAdapter(Document).validate_python(flattener.values["values",]))


def test_every_way_to_give_it_means_the_same(tmp_path):
    path, engine = tmp_path / "stack.yaml", {"p:values": json.dumps(MEANT)}
    path.write_text(f"config:\n  p:values: {YAML}\n")
    for value in (
        YAML,
        f"\ufeff{YAML}\r\n",
        json.dumps(MEANT, indent="\t"),
        MEANT,
        sources.from_file(path, "p")["values"],
        sources.from_engine(engine, (), path, "p")["values"],
        sources.from_engine(engine, (), tmp_path / "none.yaml", "p")["values"],
    ):
        assert read(value) == json.dumps(MEANT)


@pytest.mark.parametrize(
    ("text", "what"),
    [
        ("word", "not a mapping"),
        ("a: [", "not valid YAML"),
        ("a: {secure: x}", "holds a secret"),
        ("a: 1e999", "a number that JSON cannot"),
        ('{"a": "\\ud800"}', "not valid Unicode"),
        pytest.param("a: " + "x" * 40_000, "longer than 32 KiB", id="long"),
    ],
)
def test_what_is_refused(text, what):
    with pytest.raises(ValidationError) as caught:
        read(text)
    assert what in explain(caught.value)[0][1].what
