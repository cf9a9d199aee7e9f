"""The commands and their options. Each imports what it needs, so that all start quickly."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..errors import Findings, InvalidError, TrainstackError

if TYPE_CHECKING:
    from .session import Session

EXIT_NOT_SUCCEEDED = 1
EXIT_ERROR = 2
EXIT_STILL_LIVE = 124

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)

Stack = Annotated[
    str | None, typer.Option("--stack", "-s", metavar="NAME", help="Use this stack, not the selected one.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
RUN_HELP = "A run's name, a unique prefix or a pod's name. By default, the run that the stack launched last."
Run = Annotated[str | None, typer.Argument(metavar="RUN", help=RUN_HELP, show_default=False)]


@app.callback()
def shared(context: typer.Context, stack: Stack = None) -> None:
    """Follow and stop the training runs that `pulumi up` launches."""
    context.obj = stack


def _session(context: typer.Context, stack: str | None) -> "Session":
    from .session import Session

    return Session.open(stack or context.obj)


@app.command()
def init(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="DIR", show_default=False)] = Path(),
    stack: Annotated[
        str | None, typer.Option("--stack", "-s", metavar="NAME", help="The stack to create. [default: dev]")
    ] = None,
) -> None:
    """Make a ready project. Your Pulumi login stays as it is."""
    from . import scaffold

    scaffold.init(folder, stack or context.obj or "dev")


@app.command()
def profiles(as_json: AsJson = False) -> None:
    """List hardware profiles, what a run gets, and prices."""
    from ..hardware.instances import PRICE_DATE
    from ..hardware.library import Library
    from ..project import Project
    from . import views

    project, findings = Project.find(), Findings()
    library = Library(project.root if project else None)
    found = [profile for name in library.names if (profile := library.get(name, "profile", findings))]
    found.sort(key=lambda one: one.prices(one.cpu, one.memory, one.gpus)[:1])
    if as_json:
        views.print_json([views.profile_json(profile) for profile in found])
    else:
        views.print_profiles(found)
        print(f"Per node. Prices are AWS on-demand rates in us-east-1 on {PRICE_DATE}.", file=sys.stderr)
    for warning in findings.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    findings.raise_problems()


@app.command()
def render(context: typer.Context, stack: Stack = None, as_json: AsJson = False) -> None:
    """Print what the stack's runs would submit."""
    from . import render, views

    (views.print_json if as_json else render.print_yaml)(render.render(_session(context, stack)))


@app.command()
def ps(context: typer.Context, stack: Stack = None, as_json: AsJson = False) -> None:
    """List everyone's runs on the stack's target."""
    from . import views

    target = _session(context, stack).target
    runs = target.runs()
    if as_json:
        views.print_json([views.run_json(run) for run in runs])
    elif runs:
        views.print_runs(runs)
    else:
        print(f"No runs in {target.location}.", file=sys.stderr)


@app.command()
def status(context: typer.Context, run: Run = None, stack: Stack = None, as_json: AsJson = False) -> None:
    """Show a run's state, the reason, and the next step."""
    from . import views

    found = _session(context, stack).find(run)
    if as_json:
        views.print_json(views.run_json(found))
    else:
        views.print_status(found)


@app.command()
def logs(
    context: typer.Context,
    run: Run = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing until the run ends.")] = False,
    tail: Annotated[int | None, typer.Option(min=0, metavar="N", help="Start at the last N lines.")] = None,
    node: Annotated[int, typer.Option(min=0, metavar="RANK", help="Which node's output.")] = 0,
    stack: Stack = None,
) -> None:
    """Print a run's output, over all its attempts."""
    from .follow import print_logs

    session = _session(context, stack)
    found = session.find(run)
    if node >= found.spec.nodes:
        raise TrainstackError(f"--node {node}: the last node of {found.name} is {found.spec.nodes - 1}.")
    print_logs(session.target, found, node, tail, follow)


@app.command()
def wait(
    context: typer.Context,
    run: Run = None,
    timeout: Annotated[
        str | None, typer.Option(metavar="TIME", help="Give up after this, like 90s or 2h.")
    ] = None,
    stack: Stack = None,
) -> None:
    """Wait for a run to end. Exit 0 only if it succeeded."""
    from .. import units
    from . import follow, views

    try:
        seconds = units.seconds(int(timeout) if timeout.isdecimal() else timeout) if timeout else None
    except InvalidError as error:
        raise TrainstackError(f"--timeout {timeout}: {error.what}; {error.fix}") from None
    session = _session(context, stack)
    found = follow.wait(session.target, session.find(run), seconds)
    if found.live:
        print(f"{found.name} is still {found.state} after {timeout}.", file=sys.stderr)
        raise typer.Exit(EXIT_STILL_LIVE)
    print(views.printable(f"{found.name} {found.state}" + (f": {found.reason}" if found.reason else "")))
    raise typer.Exit(0 if found.state == "succeeded" else EXIT_NOT_SUCCEEDED)


@app.command()
def kill(context: typer.Context, run: Run = None, stack: Stack = None) -> None:
    """Stop a run. Its checkpoints and logs stay."""
    from ..identity import local_user

    session = _session(context, stack)
    found = session.find(run)
    if not found.live:
        print(f"{found.name} had already ended ({found.state}).")
        return
    print(f"Stopping {found.name}; it has {found.spec.grace}s to save a checkpoint.", file=sys.stderr)
    session.target.cancel(found.name, f"killed by {os.environ.get('LAUNCHER_ID') or local_user()}")
    print(f"{found.name} is stopped. Its checkpoints stay in {found.checkpoint_dir}.")


def main() -> None:
    try:
        app(prog_name="trainstack")
    except (TrainstackError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(EXIT_ERROR)
