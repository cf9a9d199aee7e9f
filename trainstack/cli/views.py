"""How runs and profiles look in a terminal and in JSON."""

import json
import re
import sys
import time
from collections.abc import Sequence
from datetime import UTC, datetime

from ..hardware.profile import Profile
from ..runner.files import Json
from ..spec import Status
from ..units import show_mebibytes, show_seconds

COLOURS = {"running": "cyan", "succeeded": "green", "failed": "red", "timed-out": "red", "lost": "red"}


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def printable(text: str) -> str:
    """Teammates' text must not drive the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """The first column is never cut, since people paste it. Piped, none is."""
    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    if not sys.stdout.isatty():
        for line in lines:
            print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())
        return
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=None, pad_edge=False, header_style="bold")
    for index, title in enumerate(header):
        loose = index > 0 and widths[index] > 12
        grid.add_column(title, no_wrap=not loose, overflow="fold")
    for line in lines[1:]:
        grid.add_row(*(Text(cell, style=COLOURS.get(cell, "")) for cell in line))
    Console().print(grid)


def _stamp(seconds: float | None) -> str | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def seconds_run(run: Status) -> float:
    now = run.ended or time.time()
    return max(0.0, sum(attempt.get("ended", now) - attempt["started"] for attempt in run.attempts))


def cost(run: Status) -> float | None:
    price = run.spec.price_per_hour
    return None if price is None else round(price * seconds_run(run) / 3600, 2)


def next_step(run: Status) -> str:
    key = "run" if run.spec.id == "run" else f"runs.{run.spec.id}"
    again = "pulumi up" if run.released else f"change {key}.attempt, then pulumi up"
    if not run.submitted:
        return "pulumi up"
    if run.live:
        return f"trainstack logs -f {run.name}"
    if run.state == "failed" and run.attempts:
        return f"trainstack logs --tail 50 {run.name}"
    if run.state == "timed-out":
        return f"raise {key}.timeout or {key}.budget, then pulumi up"
    return f"to run it again: {again}"


def run_json(run: Status) -> Json:
    spec = run.spec
    history = [
        {
            "number": attempt["number"],
            "state": attempt["state"],
            "exit_code": attempt.get("exit_code"),
            "reason": attempt.get("reason", ""),
            "started": _stamp(attempt["started"]),
            "ended": _stamp(attempt.get("ended")),
        }
        for attempt in run.attempts
    ]
    return {
        "name": run.name,
        "state": run.state,
        "reason": run.reason,
        "exit_code": run.exit_code,
        "owner": spec.owner,
        "stack": spec.stack,
        "target": spec.target,
        "profile": spec.profile,
        "nodes": spec.nodes,
        "repo": spec.code.url if spec.code else None,
        "ref": spec.code.ref if spec.code else None,
        "commit": spec.commit,
        "created": _stamp(run.created),
        "ended": _stamp(run.ended),
        "seconds": round(seconds_run(run), 1),
        "cost": cost(run),
        "attempts": len(history),
        "history": history,
        "checkpoint_dir": run.checkpoint_dir,
        "metrics": run.metrics,
    }


def _dollars(amount: float | None) -> str:
    return "?" if amount is None else f"${amount:.2f}"


def print_runs(runs: Sequence[Status]) -> None:
    rows = [
        (
            run.name,
            run.state,
            run.spec.owner,
            run.spec.profile,
            show_seconds(time.time() - run.created, 1),
            _dollars(cost(run)),
        )
        for run in runs
    ]
    table(("NAME", "STATE", "OWNER", "PROFILE", "AGE", "COST"), rows)


def print_status(run: Status) -> None:
    spec = run.spec
    values = (
        f"{key}={value:.5g}" if isinstance(value, float) else f"{key}={value}"
        for key, value in run.metrics.items()
    )
    claim = f" on claim {spec.pod.claims['checkpoints']}" if spec.pod else ""
    spent = f", about {_dollars(cost(run))}" if spec.price_per_hour else ""
    attempts = "1 attempt" if len(run.attempts) == 1 else f"{len(run.attempts)} attempts"
    lines = {
        "run": run.name,
        "state": f"{run.state}: {run.reason}" if run.reason else run.state,
        "owner": spec.owner,
        "code": str(spec.code or ""),
        "runs": spec.script or spec.command or "",
        "on": f"{spec.target}, {spec.nodes} x {spec.profile}",
        "time": f"{show_seconds(seconds_run(run), 2)} in {attempts}{spent}",
        "metrics": "  ".join(values),
        "checkpoints": run.checkpoint_dir + claim,
        "next": next_step(run),
    }
    for label, text in lines.items():
        if text:
            print(f"{label:<13}{printable(text)}")


def profile_json(profile: Profile) -> Json:
    prices = profile.prices(profile.cpu, profile.memory, profile.gpus)
    return {
        "name": profile.name,
        "description": profile.description,
        "instance_types": list(profile.instance_types),
        "gpus": profile.gpus,
        "gpu_model": profile.machines[0].gpu_model if profile.machines else "",
        "cpu": profile.cpu,
        "memory": show_mebibytes(profile.memory),
        "shm": show_mebibytes(profile.shm),
        "image": profile.image,
        "price_per_hour": prices[0] if prices else None,
        "max_price_per_hour": prices[-1] if prices else None,
    }


def print_profiles(profiles: Sequence[Profile]) -> None:
    rows = []
    for one in map(profile_json, profiles):
        prices = dict.fromkeys(
            f"{one[key]:.2f}" for key in ("price_per_hour", "max_price_per_hour") if one[key] is not None
        )
        gpus = f"{one['gpus']} {one['gpu_model']}".strip() if one["gpus"] else "-"
        sizes = (f"{one['cpu']:g}", one["memory"], one["shm"])
        rows.append((one["name"], gpus, *sizes, "-".join(prices) or "?", " ".join(one["instance_types"])))
    table(("PROFILE", "GPUS", "CPU", "MEMORY", "SHM", "$/HOUR", "INSTANCES"), rows)
