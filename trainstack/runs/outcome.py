"""What a run was given and what it warns of, as `status` and `report` show them."""

import shlex

from ..model.spec import RunSpec, RunWarning, Status
from ..model.units import show_cores, show_mebibytes, show_seconds


def settings_of(spec: RunSpec) -> dict[str, str]:
    """The values that the run got, by their keys under `run.*`. Those that it has none of are left out."""
    values = {
        "repo": spec.code and spec.code.url,
        "ref": spec.code and spec.code.ref,
        "script": spec.script,
        "command": spec.command,
        "args": shlex.join(spec.args),
        "paramStyle": spec.params and spec.param_style,
        "config": spec.config,
        "deviceConfig": spec.device_config,
        "requirements": spec.packages and spec.packages.file,
        "setup": spec.setup,
        "strict": spec.strict and "true",
        "outputs": ",".join(spec.outputs),
        "resume.when": spec.resume_when,
        "resume.args": shlex.join(spec.resume_args),
        "resumeFrom": spec.resume_from,
        "metrics.pattern": "\n".join(spec.patterns),
        "framework": spec.framework,
        "ray": spec.ray,
        "profile": spec.profile,
        "image": spec.image,
        "nodes": spec.nodes,
        "gpus": str(spec.gpus),
        "cpu": show_cores(spec.cpu),
        "memory": show_mebibytes(spec.memory),
        "spot": spec.spot and "true",
        "retries": spec.retries,
        "timeout": spec.time_limit and show_seconds(spec.time_limit),
    }
    return (
        {key: str(value) for key, value in values.items() if value}
        | {f"params.{name}": value for name, value in sorted(spec.params.items())}
        | {f"env.{name}": value for name, value in sorted(spec.env.items())}
    )


def _unkept_files(run: Status) -> list[RunWarning]:
    """A runner that is killed can say nothing, so it leaves a mark until it has kept the script's files."""
    over = (one for one in run.attempts if not (run.live and one["state"] == "running"))
    killed = [one for one in over if one.get("unkept")]
    if not killed:
        return []
    number, rank = killed[-1]["number"], killed[-1]["unkept"][0]
    others = f", and so did {len(killed) - 1} before it" if len(killed) > 1 else ""
    fate = "is lost" if run.spec.placement else f"is still in work/node-{rank}.attempt-{number}"
    text = (
        f"Attempt {number} ended on node {rank} before its files were kept{others}. Whatever it wrote under "
        f"the repo's root {fate}, except in the folders of run.outputs."
    )
    return [RunWarning("files-not-kept", text)]


def warnings_of(run: Status) -> list[RunWarning]:
    return [*run.spec.warnings, *run.warnings, *_unkept_files(run)]
