"""Promise 9: nothing is lost in silence."""

import json

import pytest
from support.waiting import until


@pytest.mark.long
def test_wait_status_report_and_cp_say_what_a_run_that_succeeded_lacks(local):
    command = """false; echo 1 > model.pt; echo '{"loss": NaN}' >> "$TRAIN_METRICS_FILE\""""
    name = local.launch({"run.command": command})
    assert "warning: It has diverged" in local.cli("wait")
    assert [one["kind"] for one in local.status()["warnings"]] == ["step-failed", "diverged"]
    shown = local.cli("status")
    assert all(words in shown for words in ("1 file, 2 bytes: model.pt", "run.strict", f"cp {name}:files ."))
    (row,) = json.loads(local.cli("report", "--json"))
    assert (row["warnings"], row["best"]) == (local.status()["warnings"], False)
    said = local.cli("cp", ":checkpoints", ".")
    assert ("Copied" in said, f"is in {name}:files" in said) == (False, True)
    assert "files                  1 file" in local.cli("purge", name, "--yes")
    assert not (local.runs / name).exists()


@pytest.mark.bed
def test_files_that_went_with_a_killed_pod_are_warned_of(cluster):
    name = cluster.launch({"run.command": "echo 1 > model.pt; echo saved; sleep 600"})
    cluster.await_output(name, "saved")
    until(lambda: cluster.status()["attempts"], "its record to have the attempt", every=1)
    assert cluster.status()["warnings"] == []
    cluster.runner(name).kill()
    (warning,) = cluster.wait(name, code=1)["warnings"]
    assert (warning["kind"], "is lost, except in the folders of run.outputs" in warning["text"]) == (
        "files-not-kept",
        True,
    )


@pytest.mark.bed
def test_an_environment_that_the_login_node_cannot_build_ends_the_run_with_no_job(slurm, repo):
    repo.commit({"requirements.txt": "--no-index\nabsent==1\n"})
    slurm.use_uv()
    name = slurm.launch({"run.repo": repo.url, "run.requirements": "auto"})
    run = slurm.status(name)
    assert (run["state"], run["cause"], slurm.jobs(name)) == ("failed", "requirements-failed", [])
    assert "absent" in " ".join(run["last_lines"])
    assert "absent" in slurm.cli("logs")
    slurm.unchanged()
