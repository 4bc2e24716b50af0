"""`pilotage dispatch`: starts or stops a dispatcher that several scripts share."""

from typing import Annotated

import typer

from pilotage.cli.commands.arguments import RunPath, Sites
from pilotage.cli.display.terminal import command, tell


def dispatch(
    run: RunPath,
    site: Sites = None,
    stop: Annotated[
        bool, typer.Option("--stop", help="End the dispatcher. Unfinished jobs stay queued.")
    ] = False,
) -> None:
    """Start a dispatcher that outlives the terminal, for scripts to share."""
    from pilotage import site as site_files
    from pilotage.cli.commands import background, recorded
    from pilotage.ledger import directory

    if stop:
        if site:
            raise typer.BadParameter("it does not go with --site.", param_hint="--stop")
        _stop(run)
        return
    if site:
        site_files.load_all(site)  # A wrong site must not leave a directory behind.
    opened = directory.create(run)
    root = opened.layout.root
    with recorded.reading(root) as query:
        sites = recorded.sites(query, site)
    if background.start_dispatcher(opened, sites, stay=True):
        tell(f"Dispatching {root}. Scripts attach with Executor(run={root!r}).")
    else:
        if site:
            with background.visiting(opened, sites):
                pass
        tell(f"{root} has a dispatcher already. One that a script started ends with its work.")
    tell(f"To stop it: {command('dispatch', root, '--stop')}")


def _stop(path: str) -> None:
    from pilotage.base.errors import Tempfail
    from pilotage.cli.commands.observing import observing
    from pilotage.ledger import directory
    from pilotage.rundir import holder

    run = directory.find(path)
    found = holder.read(run.layout)
    if found is None or found.released:
        tell(f"{run.layout.root} has no dispatcher.")
        return
    # One that was killed has left allocations behind, which only a successor can give back.
    with observing(run) as session:
        left = session.leave(dismiss=True)
    if left is None:
        raise Tempfail(f"The dispatcher did not confirm that it stopped. See {run.layout.log}.")
    tell(left.warning or "The dispatcher has stopped, and its allocations are given back.")
