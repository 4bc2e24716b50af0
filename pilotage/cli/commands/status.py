"""`status` and `watch`. They only read, and never start a dispatcher."""

import json
from typing import Annotated

import typer

from pilotage.cli.commands.arguments import Json, RunPath
from pilotage.cli.display.terminal import show


def status(run: RunPath, as_json: Json = False) -> None:
    """Show a run's jobs by step, its allocations and its dispatcher."""
    from pilotage.cli.commands import recorded
    from pilotage.cli.display import overview

    with recorded.reader(run) as reader:
        state = overview.gather(reader)
        if as_json:
            print(json.dumps(state, indent=2))
        else:
            show(overview.lines(state, overview.remarks(reader.query, run, state)))


def watch(
    run: RunPath,
    as_json: Json = False,
    exit_status: Annotated[
        bool, typer.Option("--exit-status", help="Exit with the code that the run ended with.")
    ] = False,
) -> None:
    """Show a run's progress live, until its dispatcher ends. Ctrl-C leaves the run alone."""
    from pilotage.cli.commands import recorded
    from pilotage.cli.display import watching
    from pilotage.inspection import ending

    with recorded.reader(run) as reader:
        watching.show_until_over(reader, run, as_json=as_json)
        if exit_status:
            raise typer.Exit(ending.exit_code(reader.query))
