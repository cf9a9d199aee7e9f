"""Renders a run's sbatch command and script. Pure.

The options are arguments and not #SBATCH lines, so that sbatch parses no user's text.
"""

from pathlib import Path

from ...model.spec import RunSpec, SlurmSpec
from ...runner.folder import RunFolder
from ...runner.hosts.slurm.squeue import batch_script

ALWAYS = {"open-mode": "append", "export": "ALL"}


def arguments(slurm: SlurmSpec) -> list[str]:
    """The job's options, less those that say what it is called and where it runs."""
    displaced = {*slurm.omitted, *(option[2:].partition("=")[0] for option in slurm.options)}
    return [*(f"--{name}={value}" for name, value in ALWAYS.items() if name not in displaced), *slurm.options]


def command(spec: RunSpec, folder: RunFolder) -> list[str]:
    assert spec.slurm
    log = folder.runner_log.relative_to(folder.path)  # sbatch would expand a % in the folder's path
    where = [f"--job-name={spec.name}", f"--chdir={folder.path}", f"--output={log}", f"--error={log}"]
    return [*where, *arguments(spec.slurm)]


def script(spec: RunSpec, folder: RunFolder) -> str:
    assert spec.slurm
    return batch_script(spec.slurm.python, folder.runner, "sbatch")


def folder_of(home: str, name: str) -> RunFolder:
    return RunFolder(Path(home) / "runs" / name)
