"""The command's arguments, and how its findings are printed."""

from typing import Annotated

import typer

from pilotage.cli.commands.arguments import Sites
from pilotage.cli.display.terminal import show


def doctor(
    sites: Sites = None,
    wait: Annotated[
        str, typer.Option(metavar="TIME", help="How long to wait in the queue.")
    ] = "5m",
) -> None:
    """Check a site from its file to a job's round trip, with one tiny allocation."""
    import sys

    from pilotage.cli.commands.doctor import checks
    from pilotage.text import units

    try:
        patience = units.duration(wait)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--wait") from None
    worst = 0
    for name in sites or [""]:
        for finding in checks.examine(name or None, patience):
            first, *rest = finding.text.splitlines()
            show([f"{finding.mark:<4}  {finding.check:<12}{first}", *(" " * 18 + r for r in rest)])
            sys.stdout.flush()
            worst = max(worst, finding.exit_code)
    raise typer.Exit(worst)
