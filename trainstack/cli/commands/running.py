"""`trainstack run`."""

from typing import Annotated

import typer

from ..options import Settings, Stack, open_client, run_settings

commands = typer.Typer()


@commands.command(context_settings={"allow_interspersed_args": False})
def run(
    context: typer.Context,
    words: Annotated[list[str] | None, typer.Argument(metavar="SCRIPT [ARGS]...", show_default=False)] = None,
    settings: Settings = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Then print its output until it ends.")
    ] = False,
    kill_on_exit: Annotated[
        bool,
        typer.Option("--kill-on-exit", help="Stay until it ends, and stop it if this command is stopped."),
    ] = False,
    stack: Stack = None,
) -> None:
    """Run a script of the current folder as a new run, with no Pulumi update.

    Options come before SCRIPT. All that follows it is the script's own.
    """
    from ..foreground import launch
    from ..script_values import values_for

    values = values_for(words or [], run_settings(settings))
    raise typer.Exit(launch(open_client(context, stack), values, follow, kill_on_exit))
