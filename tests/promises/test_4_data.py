"""Promise 4: no command deletes data."""

import json

import pytest


@pytest.mark.each_trainer
@pytest.mark.every_target
def test_destroy_stops_the_run_keeps_its_data_and_the_next_up_finds_it(stack, repo):
    name = stack.start(repo, setup='echo "$TRAIN_RUN_NAME" >> "$TRAIN_DATA_DIR/seen"')
    claims = stack.kube.list("pvc") if stack.target == "kubernetes" else []

    stack.destroy()
    assert not stack.leftovers(name)
    assert (stack.checkpoints(name) / "saved").read_text() == "saved\n"
    assert stack.status()["state"] == "cancelled"
    assert json.loads((stack.runs / name / "record.json").read_text())["state"] == "cancelled"
    assert stack.cli("logs").startswith("hello from node 0\n")

    first_commit, second_commit = repo.head, repo.commit()
    successor = stack.launch({})
    stack.await_starts(successor, 1)
    assert successor != name
    assert (stack.starts(name), stack.starts(successor)) == ([first_commit], [second_commit])
    assert (stack.data / "seen").read_text().split() == [name, successor]
    if stack.target == "kubernetes":
        assert len(claims) == 3
        assert [one["metadata"]["uid"] for one in stack.kube.list("pvc")] == [
            one["metadata"]["uid"] for one in claims
        ]
        stack.unchanged()
