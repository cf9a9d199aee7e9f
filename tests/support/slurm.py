import contextlib
import os
import signal
import subprocess
import time

from .stacks import Stack
from .waiting import processes_with, until


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


class SlurmStack(Stack):
    """Through the bed's sshd, unless a test removes slurm.host."""

    target = "slurm"

    def __init__(self, tmp_path):
        super().__init__(tmp_path)
        root = tmp_path / "shared 100%"
        self.runs, self.data = root / "runs", root / "data"
        self.set({"target": "slurm", "slurm.host": "login", "slurm.root": root, "defaults.memory": "1Gi"})

    def jobs(self, name):
        return slurm("squeue", "--noheader", f"--name={name}", "--format=%i").split()

    def leftovers(self, name):
        return super().leftovers(name) + self.jobs(name)

    def has_record(self):
        return any(self.runs.glob("[!.]*"))

    def hurry(self, name):
        """A requeued job would wait two minutes."""
        (job,) = self.jobs(name)
        until(lambda: "PENDING" in slurm("squeue", f"--jobs={job}", "--format=%T"), "the requeue")
        # A node refuses a job's new credential if it is of the same second as the old one's revocation.
        time.sleep(2)
        slurm("scontrol", "update", f"JobId={job}", "StartTime=now")

    def runner(self, name, rank=0):
        own = (one for one in processes_with("SLURM_JOB_NAME", name) if "srun" not in one.name())
        (runner,) = (
            one
            for one in own
            if one.cmdline()[-3:-2] == ["slurm"]
            and one.environ()["SLURM_PROCID"] == str(rank)
            and one.parent().cmdline() == one.cmdline()  # which guards it
        )
        return runner

    def interrupt(self, name, rank=0):
        self.runner(name, rank).send_signal(signal.SIGTERM)
        self.hurry(name)

    def delete_by_hand(self, name):
        slurm("scancel", f"--name={name}")

    @contextlib.contextmanager
    def outage(self):
        """ssh finds nothing listening."""
        wrapper = self.tmp / "bin" / "ssh"
        wrapper.parent.mkdir()
        wrapper.write_text('#!/bin/sh\nexec /usr/bin/ssh -oPort=9 "$@"\n')
        wrapper.chmod(0o755)
        self.env["PATH"] = f"{wrapper.parent}:{os.environ['PATH']}"
        try:
            yield
        finally:
            del self.env["PATH"]

    def clean_up(self):
        for folder in self.runs.glob("*"):
            slurm("scancel", f"--name={folder.name}")
        super().clean_up()
