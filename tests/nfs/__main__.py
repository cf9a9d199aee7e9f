"""The runner on real NFS. It prints figures, and fails if anything is lost. See docs/storage.md."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
sys.path += [str(TESTS), str(TESTS.parent)]

from support.runs import make_spec  # noqa: E402

from testbed.nfs import run_in_guest  # noqa: E402

parser = argparse.ArgumentParser(prog="python tests/nfs")
parser.add_argument("--starts", type=int, default=200, help="how many runs of 2 to 4 nodes to start")
parser.add_argument("--pause", type=int, default=60, help="seconds; nodes give a peer up after half of that")
parser.add_argument(
    "--outages", nargs="*", choices=["stopped", "unreachable"], default=["stopped", "unreachable"]
)
parser.add_argument("--nfs", choices=["3", "4.1"], default="3")
options = parser.parse_args()

with tempfile.TemporaryDirectory() as scratch:
    spec = make_spec(Path(scratch), command="true")[0].to_data()
    request = Path(scratch, "request.json")
    request.write_text(json.dumps({**vars(options), "spec": spec}))
    command = [sys.executable, "-S", str(Path(__file__).with_name("trials.py")), str(request)]
    env = {"PYTHONPATH": f"{TESTS.parent / 'trainstack'}:{TESTS.parent}"}
    sys.exit(run_in_guest(command, env, options.nfs, 400 + 20 * options.starts + 10 * options.pause))
