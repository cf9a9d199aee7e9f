"""The job of the fault suite. It leaves evidence in its checkpoints, and misbehaves when told to."""

import contextlib
import fcntl
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

os.chdir(os.environ["TRAIN_CHECKPOINT_DIR"])
alone = os.open("alone", os.O_WRONLY | os.O_CREAT)
try:
    fcntl.flock(alone, fcntl.LOCK_EX | fcntl.LOCK_NB)
except BlockingIOError:
    Path("duplicate").touch()
    raise


def ignore_sigterm():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)


def daemonise():
    """Each holds the lock, so one that outlives its attempt makes the next a duplicate."""
    for script in ("sleep 600", "trap '' TERM; sleep 600"):
        subprocess.run(["setsid", "-f", "sh", "-c", script], pass_fds=[alone], check=True)


def print_binary():
    sys.stdout.buffer.write(bytes(range(256)) * 4096 + b"\n")


def print_endless_line():
    for _ in range(32):
        sys.stdout.buffer.write(b"x" * (1 << 20))
    print()


step = int(Path("step").read_text()) if Path("step").exists() else 0
with open("starts", "a") as starts:
    print(step, file=starts)
while not (finish := next(Path().glob("finish-*"), None)):
    for order in Path().glob("do-*"):
        globals()[order.name[3:]]()
        print(f"did {order.name[3:]}")
        order.unlink()
    step += 1
    with contextlib.suppress(OSError):  # a full disk
        Path("draft").write_text(str(step))
        os.replace("draft", "step")
    time.sleep(0.1)
sys.exit(int(finish.name.partition("-")[2]))
