"""What each release stored opens whole in this one. A stored file is never edited or made again."""

import json
from pathlib import Path

import pytest

from trainstack.model.record import read_record
from trainstack.targets.batch.layout import BatchLayout
from trainstack.targets.kubernetes.platform import Layout

RELEASES = sorted(Path(__file__).parent.glob("*.json"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.stem)
def stored(request, tmp_path):
    return json.loads(request.param.read_text().replace("@ROOT@", str(tmp_path)))


def test_there_is_a_stored_release():
    assert "0.1.0" in [path.stem for path in RELEASES]


def test_a_stack_and_its_run_folders(stored, local):
    files = stored["local"]["files"]
    earlier = [{key: run[key] for key in run.keys() - {"next_step"}} for run in stored["local"]["ps"]]
    for name, text in files.items():
        (local.tmp / name).parent.mkdir(parents=True, exist_ok=True)
        (local.tmp / name).write_text(text)
    (local.tmp / "state.json").write_text(json.dumps(stored["local"]["state"]))
    local.pulumi("stack", "import", "--file", local.tmp / "state.json")

    def is_as_it_was():
        now = json.loads(local.cli("ps", "--json"))
        assert [{key: run[key] for key in earlier[0]} for run in now] == earlier

    is_as_it_was()
    local.unchanged("--refresh")
    is_as_it_was()
    assert local.cli("logs", "dev-good") == "hello from attempt 1\n"
    assert [row["metrics"]["loss"] for row in json.loads(local.cli("report", "--json"))] == [0.1, 0.2]

    local.destroy()
    assert local.states() == {run["name"]: run["state"] for run in earlier}
    data = {name: text for name, text in files.items() if name.startswith("home/")}
    assert {name: (local.tmp / name).read_text() for name in data} == data


@pytest.mark.parametrize(("target", "kind"), [("kubernetes", Layout), ("batch", BatchLayout)])
def test_a_published_platform_and_a_record(stored, target, kind):
    offer = kind.from_published(stored[target]["published"])
    run = read_record(stored[target]["record"], "it", 0, lambda _: {"state": "queued"})
    assert run.spec.to_data().items() >= json.loads(stored[target]["record"]["spec"]).items()
    assert run.spec.profile_digest == offer.profiles["gpus"].digest
