"""Stores what this release leaves behind, for every later one to open. Run it once for each release:

PYTHONPATH=.:tests python tests/stored/make.py 0.2.0
"""

import json
import os
import re
import sys
import tempfile
from pathlib import Path

from support.runs import make_spec
from support.stacks import LocalStack

from trainstack.config.load import load
from trainstack.errors import Findings
from trainstack.model.record import new_record
from trainstack.project import Project
from trainstack.runs.site import find_site

SCRIPT = """\
echo "hello from attempt $TRAIN_ATTEMPT"
echo "weights $RATE" > "$TRAIN_CHECKPOINT_DIR/model"
echo "{\\"step\\": 1, \\"loss\\": 0.$RATE}" >> "$TRAIN_METRICS_FILE"
"""
KEPT = (
    "project/job/*",
    "project/stacks/Pulumi.dev.yaml",
    "project/.trainstack/stacks/*",
    "home/runs/*/**/*",
)
UNNEEDED = re.compile(r"runner\.pyz|/work/node-")  # only a live run needs these
SETTINGS = {
    "owner": "ada",
    "defaults.repo": "job",
    "runs.good.env.RATE": 3,
    "runs.bad.command": "echo oops; exit 3",
    "runs.bad.retries": 1,
    "sweep.env.RATE": "1,2",
}


def local_stack(tmp):
    os.environ.update(PULUMI_CONFIG_PASSPHRASE="test", PULUMI_SKIP_UPDATE_CHECK="true")
    os.environ.update(PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION="true")
    os.environ.update(PULUMI_HOME=str(tmp / "pulumi-home"), TRAINSTACK_HOME=str(tmp / "home"))
    stack = LocalStack(tmp)
    (stack.root / "job").mkdir()
    (stack.root / "job" / "train.sh").write_text(SCRIPT)
    stack.set(SETTINGS)
    stack.set({"secrets.TOKEN": "not-a-real-one"}, how="--secret")
    stack.up()
    for name in stack.states():
        stack.wait(name, code=int("bad" in name))
    state = json.loads(stack.run("pulumi", "stack", "export", "--show-secrets"))  # the receipt has a path
    for resource in state["deployment"]["resources"]:
        resource.pop("sourcePosition", None)
    paths = (path for pattern in KEPT for path in tmp.glob(pattern) if path.is_file())
    files = {f"/{path.relative_to(tmp)}": path for path in sorted(paths)}
    return {
        "state": state,
        "files": {name[1:]: path.read_text() for name, path in files.items() if not UNNEEDED.search(name)},
        "ps": json.loads(stack.cli("ps", "--json")),
    }


def remote(tmp, target):
    """What a platform publishes, and a run's record."""
    settings = {"target": target, "owner": "ada", "profiles": "cpu,gpus"}
    config = load(settings | {"role": "platform"}, Findings()).config
    offer = find_site(config, Project(tmp), "lab", Findings(), scope="abcd1234", connect=False).offer
    spec = make_spec(tmp, settings, command="true", profile="gpus")[0]
    return {"published": offer.published(), "record": new_record(spec)}


with tempfile.TemporaryDirectory() as folder:
    root = Path(folder).resolve()
    stored = {"local": local_stack(root)} | {
        target: remote(root, target) for target in ("kubernetes", "batch")
    }
    text = json.dumps(stored, indent=1).replace(str(root), "@ROOT@")
    with Path(__file__).with_name(f"{sys.argv[1]}.json").open("x") as file:
        file.write(text + "\n")
