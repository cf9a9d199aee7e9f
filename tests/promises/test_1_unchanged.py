"""Promise 1: an unchanged `pulumi up` changes nothing."""

import json
import shutil

import pytest
from support.repos import ROOT


def test_nothing_that_moves_by_itself_touches_a_run(stack, repo):
    name = stack.start(repo)
    before = {process.pid for process in stack.leftovers(name) if not isinstance(process, str)}
    commit = repo.head

    repo.commit({"train.sh": "exit 1"})
    (stack.root / "profiles").mkdir()
    (stack.root / "profiles" / "cpu.yaml").write_text("cpu_request: 2\nmemory_request: 2Gi\nenv: {A: b}\n")
    stack.env |= {"LAUNCHER_ID": "someone-else", "TRAINSTACK_HOME": str(stack.tmp / "elsewhere")}
    stack.set({"run.spot": "No", "run.attempt": 1})  # the defaults, spelled out
    stack.pulumi("refresh", "--yes", "--skip-preview")
    said = stack.unchanged()
    assert f"trunk has moved on to {repo.head[:10]}" in said
    assert "profile cpu has changed" in said
    assert "pulumi config set run.attempt 2" in said

    stack.pulumi("stack", "rename", "renamed")
    stack.unchanged()
    assert stack.outputs()["run"] == name
    assert stack.starts(name) == [commit]
    assert before & {process.pid for process in stack.leftovers(name) if not isinstance(process, str)}
    assert stack.finish(name)["attempts"] == 1


@pytest.mark.every_target(by_hand=["slurm"])
@pytest.mark.long
def test_an_edited_folder_and_a_rotated_secret_leave_the_run_alone(stack, repo):
    stack.set({"secrets.TOKEN": "first-value"}, how="--secret")
    name = stack.launch({"run.repo": repo.path})
    stack.await_starts(name, 1)

    repo.write({"notes.txt": "uncommitted"})
    stack.set({"secrets.TOKEN": "second-value"}, how="--secret")
    said = stack.up()
    assert f"{repo.path} has changed" in said
    assert "replace" not in said
    assert stack.states() == {name: "running"}
    assert len(stack.starts(name)) == 1


@pytest.mark.long
def test_an_upgrade_neither_restarts_a_run_nor_breaks_destroy(stack, repo):
    name = stack.start(repo)

    # The project's folder comes first on Python's path, so this copy stands in for the installed release.
    for package in ("trainstack", "components", "profiles"):
        shutil.copytree(ROOT / package, stack.root / package)
    stack.env["PYTHONPATH"] = str(stack.root)
    for path, old, new in [
        ("trainstack/runner/node.py", "POLL = 0.1", "POLL = 0.2"),
        ("trainstack/provider.py", "    serialize_as", "    newer = True\n    serialize_as"),
        ("trainstack/runner/__init__.py", "RUNNER_SHARE = 15", "RUNNER_SHARE = 16"),
        (
            "trainstack/model/spec.py",
            "    ray: str | None = None\n",
            "    ray: str | None = None\n    added: int = 1\n",
        ),
        (
            "components/program.py",
            "def main() -> None:\n",
            "def main() -> None:\n    print('the newer release')\n",
        ),
    ]:
        text = (stack.root / path).read_text()
        assert old in text
        (stack.root / path).write_text(text.replace(old, new))

    assert "the newer release" in stack.unchanged()
    assert stack.states() == {name: "running"}
    stack.destroy()
    assert not stack.leftovers(name)
    assert len(stack.starts(name)) == 1


def test_the_state_is_never_read_half_written(local):
    local.up()
    resources = json.loads(local.pulumi("stack", "export"))["deployment"]["resources"]
    (reference,) = (one for one in resources if one["type"].endswith("StackReference"))
    assert [urn.split("::")[2] for urn in reference["dependencies"]] == ["pulumi:providers:pulumi-python"]
    assert not list(local.root.glob("stacks/.pulumi/**/*.attrs"))
