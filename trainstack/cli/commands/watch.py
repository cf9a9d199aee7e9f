"""Commands that look at runs."""

import sys
from typing import Annotated

import typer

from ...errors import printable
from ..options import EXIT_NO, EXIT_STILL_LIVE, AsJson, Rank, Run, Stack, duration, open_session

commands = typer.Typer()


@commands.command()
def ps(
    context: typer.Context,
    sweep: Annotated[
        str | None, typer.Argument(metavar="[SWEEP]", help="List this sweep's trials.", show_default=False)
    ] = None,
    mine: Annotated[bool, typer.Option("--mine", help="Only your own.")] = False,
    live: Annotated[bool, typer.Option("--live", help="Only those that have not ended.")] = False,
    stack: Stack = None,
    as_json: AsJson = False,
) -> None:
    """List everyone's runs, and what each run and owner has spent."""
    from .. import terminal, views

    session = open_session(context, stack)
    listed = session.select(sweep).runs if sweep else session.runs()
    runs = [run for run in listed if (run.live or not live) and (not mine or session.owns(run))]
    if as_json:
        terminal.print_json([views.run_json(run) for run in runs])
    elif runs and sweep:
        views.print_trials(runs)
    elif runs:
        views.print_runs(runs)
        views.print_spend(runs)
    else:
        print(f"No {'such ' * (mine or live)}runs in {session.place}.", file=sys.stderr)


@commands.command()
def status(context: typer.Context, run: Run = None, stack: Stack = None, as_json: AsJson = False) -> None:
    """Show a run's state, the cause, and the next step."""
    from .. import terminal, views

    found = open_session(context, stack).select(run)
    if as_json:
        terminal.print_json(
            [views.run_json(one) for one in found.runs] if found.sweep else views.run_json(found.runs[0])
        )
    elif found.sweep:
        views.print_trials(found.runs)
    else:
        views.print_status(found.runs[0])


@commands.command()
def logs(
    context: typer.Context,
    run: Run = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing until the run ends.")] = False,
    tail: Annotated[int | None, typer.Option(min=0, metavar="N", help="Start at the last N lines.")] = None,
    node: Rank = 0,
    stack: Stack = None,
) -> None:
    """Print a run's output over all its attempts, or the last lines of every trial of a sweep."""
    from .. import views
    from ..follow import print_logs

    session = open_session(context, stack)
    selection = session.select(run)
    if selection.sweep and not (follow or node):
        lines = session.target_of(selection.runs[0]).gather(selection.runs, str(10 if tail is None else tail))
        for trial in selection.runs:
            print(printable(f"==> {trial.name} ({trial.state}) {views.axes_text(trial)}"))
            print(lines[trial.name].rstrip("\n"), end="\n" * bool(lines[trial.name]))
        return
    found = session.only(selection, node)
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
    """Wait for a run, or a whole sweep, to end. Exit 0 only on success."""
    from .. import follow, views

    seconds = duration("--timeout", timeout) if timeout else None
    session = open_session(context, stack)
    selection = session.select(run)
    target = session.target_of(selection.runs[0])
    if selection.sweep:
        runs = follow.wait_for_sweep(target, selection.sweep, selection.runs, seconds)
        said = f"{selection.sweep}: {views.progress(runs)}"
    else:
        runs = [follow.wait(target, selection.runs[0], seconds)]
        said = views.headline(runs[0])
    if any(one.live for one in runs):
        print(f"It is still live after {timeout}. {said}", file=sys.stderr)
        raise typer.Exit(EXIT_STILL_LIVE)
    print(said, flush=True)
    views.say_warnings(runs)
    raise typer.Exit(0 if runs and all(one.state == "succeeded" for one in runs) else EXIT_NO)
