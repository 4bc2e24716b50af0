"""`cancel`."""

from typing import Annotated

import typer

from pilotage.cli.arguments import RunPath
from pilotage.cli.terminal import tell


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
    from pilotage.cli import recorded
    from pilotage.cli.observing import observing, wind_up
    from pilotage.client import explain
    from pilotage.ledger import directory

    opened = directory.find(run)
    with recorded.reading(run) as query:
        named = (job for target in targets or () for job in recorded.select(query, target))
        # Cancelling a failed job would hide its failure.
        jobs = [job["id"] for job in named if job["state"] in ("waiting", "running")]
    with observing(opened) as session:
        count = session.cancel(jobs, everything=not targets, force=True)
        left = None if targets else wind_up(session)
    tell(f"Cancelled {explain.count(count, 'job')}.")
    if left and left.warning:
        tell(left.warning)
