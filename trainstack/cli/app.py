"""Puts the commands together. Each imports what it needs, so that all start quickly."""

import os
import sys

import typer

from .. import start_up
from ..errors import TrainstackError
from ..runner.space import with_advice
from .commands import control, files, project, reports, watch
from .options import EXIT_ERROR, Stack

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for group in (project, control, watch, files, reports):
    app.add_typer(group.commands)


@app.callback()
def shared(stack: Stack = None) -> None:
    """Launch, follow and stop training runs."""


def main() -> None:
    start_up.spare_the_collector()
    try:
        app(prog_name="trainstack")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (TrainstackError, OSError) as error:
        print(f"error: {with_advice(str(error))}", file=sys.stderr)
        sys.exit(EXIT_ERROR)
