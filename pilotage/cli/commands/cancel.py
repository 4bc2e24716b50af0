"""`pilotage cancel` cancels some jobs, or a whole run."""

from typing import Annotated

import typer

from pilotage.cli.commands.arguments import RunPath
from pilotage.cli.display.terminal import tell


def cancel(
    run: RunPath,
    targets: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="JOB", help="Jobs' numbers or names, or steps.  [default: the whole run]"
        ),
    ] = None,
) -> None:
    """Cancel jobs, running ones too. Cancelling the whole run gives its allocations back."""
    from pilotage.cli.commands import recorded
    from pilotage.cli.commands.observing import end_cancelled_run, observing
    from pilotage.inspection import wording
    from pilotage.ledger import directory

    opened = directory.find(run)
    with recorded.reading(run) as query:
        # Cancelling a failed job would hide its failure. Jobs go from waiting to running, so in
        # this order one that starts meanwhile is not missed.
        states = ("waiting", "running")
        named = (job for each in targets or () for job in recorded.select(query, each, states))
        jobs = sorted({job["id"] for job in named})
    with observing(opened) as session:
        count = session.cancel(jobs, everything=not targets, force=True)
        left = None if targets else end_cancelled_run(session)
    tell(f"Cancelled {wording.count(count, 'job')}.")
    if left and left.warning:
        tell(left.warning)
