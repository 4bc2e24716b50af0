"""`pilotage prune` frees the disk space of what a run can no longer use."""

from typing import Annotated

import typer

from pilotage.cli.commands.arguments import RunPath
from pilotage.cli.display.terminal import show


def prune(
    run: RunPath,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
) -> None:
    """Remove the stored results, arguments and logs that the run can no longer use."""
    from pilotage.inspection.wording import count, size
    from pilotage.ledger import directory, pruning

    layout = directory.find(run).layout
    pruned = pruning.prune(layout, dry_run=dry_run)
    if pruned is None:
        show(
            [
                "Removed 0 bytes: the run is in use, or was cut off and may still have results on "
                "their way. Prune it once its script, `run` or `resubmit` has ended."
            ]
        )
        return
    jobs = f", with {count(pruned.jobs, 'job')} that no script asks for any more" * bool(
        pruned.jobs
    )
    show([f"{'Would remove' if dry_run else 'Removed'} {size(pruned.size)}{jobs}."])
    if pruned.set_aside:
        show(
            [
                f"{size(pruned.set_aside)} stay in {layout.superseded}, since they may be the only "
                "copies of your files. Look through them, and delete what you do not need."
            ]
        )
