"""What a script writes is kept, and a later attempt is told to go on from it."""

import os
import shutil
import signal

from support.runs import advice, make_spec
from support.waiting import until

from trainstack.runner.folder import RunFolder
from trainstack.runner.script import arguments, outputs

WAIT = 'echo ready; [ "$TRAIN_ATTEMPT" != 1 ] || sleep 600'


def names(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir())


def test_what_a_script_writes_beside_itself_is_kept_but_not_code_setups_files_or_caches(bench, repo):
    repo.commit({"changed.txt": "old", "same.txt": "same"})
    (repo.path / "link").symlink_to("same.txt")
    repo.commit()
    command = (
        "mkdir -p a/__pycache__ env; echo 1 > a/model.pt; ln -s a/model.pt last; echo new > changed.txt; "
    )
    command += "touch a/__pycache__/x.pyc env/pyvenv.cfg env/big; mkfifo pipe"
    run = bench.run(repo=repo.url, nodes=2, setup="echo data > download.bin; sleep 0.05", command=command)
    own = ["a/model.pt", "changed.txt", "last"]
    assert names(bench.folder.files) == [*own, *(f"node-1/{name}" for name in own)]
    assert (bench.folder.files / "last").read_text() == "1\n"
    assert (run.left["files"]["count"], run.left["checkpoints"]["count"], bench.warnings()) == (6, 0, {})


def test_what_is_over_the_limit_is_named(bench):
    bench.run(command=f"truncate -s {outputs.MOST_BYTES} huge.pt; echo 1 > small.pt")
    assert names(bench.folder.files) == ["small.pt"]
    assert bench.warnings()["files-not-kept"].startswith("huge.pt (2.1 GB) could not be copied")
    assert "run.outputs" in bench.warnings()["files-not-kept"]


def test_the_number_of_files_is_limited_too(tmp_path, monkeypatch):
    monkeypatch.setattr(outputs, "MOST_FILES", 2)
    (tmp_path / "root").mkdir()
    for name in ("mark", "root/a", "root/bb", "root/ccc"):
        (tmp_path / name).write_text(name)
    assert outputs.keep_files(tmp_path / "root", tmp_path / "mark", [], tmp_path / "files") == [(8, "ccc")]


def test_a_killed_runners_files_are_kept_by_the_next_attempt(bench):
    bench.submit(command=f"touch from-$TRAIN_ATTEMPT; {WAIT}")
    bench.await_output("ready")
    bench.signal(signal.SIGKILL)
    assert (bench.ended().state, names(bench.folder.files), bench.warnings()) == (
        "succeeded",
        ["from-1", "from-2"],
        {},
    )


def test_with_no_next_attempt_status_says_where_they_are(bench):
    bench.submit(command=WAIT)
    bench.await_output("ready")
    for process in bench.processes():
        process.suspend()
    for process in bench.processes():
        process.kill()
    assert bench.ended().state == "lost"
    assert "is still in work/node-0.attempt-1" in bench.warnings()["files-not-kept"]


def test_outputs_are_shared_by_nodes_and_attempts_and_the_newest_match_resumes(bench, repo):
    repo.commit({"logs/out/.gitkeep": ""})
    command = f'echo "$@"; touch logs/out/step-{{9,10}} logs/out/node-$TRAIN_NODE_RANK; {WAIT}'
    resume = {"when": "logs/out/step-*", "args": "--from {{match}}"}
    bench.submit(
        repo=repo.url, nodes=2, command=command, params={"a": "1"}, outputs="logs/out/", resume=resume
    )
    bench.await_output("ready")
    kept = bench.folder.checkpoints / "logs/out"
    assert (kept / "step-10").exists()
    bench.signal(signal.SIGTERM)
    assert bench.ended().state == "succeeded"
    assert bench.log().startswith("--a=1\n")
    assert all(f"--a=1 --from {kept}/step-10\n" in bench.log(rank, 2) for rank in (0, 1))
    assert names(kept) == [".gitkeep", "node-0", "node-1", "step-10", "step-9"]
    assert (bench.folder.files.exists(), bench.warnings()) == (False, {})


def test_the_newest_match_goes_by_time(tmp_path):
    folder = RunFolder(tmp_path / "run [1]")
    for name, age in {"a/b/2.ckpt": 1, "1.ckpt": 3, "3.ckpt": 2}.items():
        (folder.checkpoints / name).parent.mkdir(parents=True, exist_ok=True)
        (folder.checkpoints / name).touch()
        os.utime(folder.checkpoints / name, (age, age))
    assert arguments._newest("**/*.ckpt", folder) == str(folder.checkpoints / "1.ckpt")


def test_a_rule_that_matches_nothing_and_an_output_that_stays_empty_are_warned_of(bench):
    bench.submit(command=WAIT + ' "$@"', outputs="out", resume={"when": "out/x", "args": "y"})
    bench.await_output("ready")
    bench.signal(signal.SIGTERM)
    bench.ended()
    assert "nothing in the checkpoint folder matched out/x" in bench.warnings()["started-over"]
    assert "Nothing was written to out" in bench.warnings()["empty-output"]


def test_an_output_that_the_script_replaces_is_still_kept(bench):
    bench.run(command="rm -rf out; mkdir out; echo 1 > out/model.pt", outputs="out")
    assert (names(bench.folder.checkpoints), list(bench.warnings())) == (
        ["out/model.pt"],
        ["output-replaced"],
    )


def test_a_node_that_is_stopped_before_its_script_leaves_the_outputs_alone(bench, repo):
    repo.commit({"out/model.pt": "untrained"})
    run = {"repo": repo.url, "command": "true", "nodes": 2, "outputs": "out"}
    bench.prepare(**run)
    spec, archive = make_spec(bench.tmp, **run)
    for folder in (bench.tmp / "home/code", bench.folder.checkpoints / "out"):
        folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(archive, bench.tmp / f"home/code/{spec.code.digest}.tar.gz")
    (bench.folder.checkpoints / "out/model.pt").write_text("trained")
    node = bench.node()
    until(lambda: list(bench.folder.work.glob("*/out/model.pt")), "the code")
    node.terminate()
    node.wait()
    assert ((bench.folder.checkpoints / "out/model.pt").read_text(), bench.warnings()) == ("trained", {})


def test_an_output_must_be_a_folder_that_is_not_the_scripts(tmp_path, repo):
    repo.commit({"src/train.py": "", "model.pt": ""})
    said = advice(tmp_path, repo=repo.url, script="src/train.py", outputs="src,model.pt")
    assert "it holds the script src/train.py" in said
    assert "a file of the repo" in said
