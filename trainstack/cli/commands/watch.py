"""Commands that look at runs."""

import sys
from typing import Annotated

import typer

from ..options import EXIT_NO, EXIT_STILL_LIVE, AsJson, Rank, Run, Stack, duration, open_session

commands = typer.Typer()


@commands.command()
def ps(
    context: typer.Context,
    mine: Annotated[bool, typer.Option("--mine", help="Only your own.")] = False,
    live: Annotated[bool, typer.Option("--live", help="Only those that have not ended.")] = False,
    stack: Stack = None,
    as_json: AsJson = False,
) -> None:
    """List everyone's runs, and what each run and owner has spent."""
    from .. import terminal, views

    session = open_session(context, stack)
    runs = [run for run in session.runs() if (run.live or not live) and (not mine or session.owns(run))]
    if as_json:
        terminal.print_json([views.run_json(run) for run in runs])
    elif runs:
        views.print_runs(runs)
        views.print_spend(runs)
    else:
        print(f"No {'such ' * (mine or live)}runs in {session.place}.", file=sys.stderr)


@commands.command()
def status(context: typer.Context, run: Run = None, stack: Stack = None, as_json: AsJson = False) -> None:
    """Show a run's state, the cause, and the next step."""
    from .. import terminal, views

    found = open_session(context, stack).find(run)
    if as_json:
        terminal.print_json(views.run_json(found))
    else:
        views.print_status(found)


@commands.command()
def logs(
    context: typer.Context,
    run: Run = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing until the run ends.")] = False,
    tail: Annotated[int | None, typer.Option(min=0, metavar="N", help="Start at the last N lines.")] = None,
    node: Rank = 0,
    stack: Stack = None,
) -> None:
    """Print a run's output, over all its attempts."""
    from ..follow import print_logs

    session = open_session(context, stack)
    found = session.find(run, node)
    print_logs(session.target_of(found), found, node, tail, follow)


@commands.command()
def wait(
    context: typer.Context,
    run: Run = None,
    timeout: Annotated[
        str | None, typer.Option(metavar="TIME", help="Give up after this, like 90s or 2h.")
    ] = None,
    stack: Stack = None,
) -> None:
    """Wait for a run to end. Exit 0 only if it succeeded."""
    from .. import follow, views

    seconds = duration("--timeout", timeout) if timeout else None
    session = open_session(context, stack)
    found = session.find(run)
    found = follow.wait(session.target_of(found), found, seconds)
    if found.live:
        print(f"{found.name} is still {found.state} after {timeout}.", file=sys.stderr)
        raise typer.Exit(EXIT_STILL_LIVE)
    print(views.headline(found))
    raise typer.Exit(0 if found.state == "succeeded" else EXIT_NO)
