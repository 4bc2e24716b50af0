"""`pilotage worker`: adds this machine to a run by hand."""

from typing import Annotated

import typer

from pilotage.base.errors import Tempfail
from pilotage.cli.commands.arguments import RunPath
from pilotage.cli.display.terminal import command, tell


def worker(
    run: RunPath,
    cores: Annotated[
        int | None, typer.Option(min=1, help="Cores to offer.  [default: all that it may use]")
    ] = None,
    idle: Annotated[
        str, typer.Option(metavar="DURATION", help="Leave after this long without a dispatcher.")
    ] = "1m",
) -> None:
    """Add this machine to a run, until the run's dispatcher ends or you press Ctrl-C."""
    import os
    import shutil
    import tempfile

    from pilotage import site
    from pilotage import worker as agent
    from pilotage.cli.commands import recorded
    from pilotage.ledger import directory
    from pilotage.rundir import holder, ticket
    from pilotage.text import units

    try:
        seconds = units.duration(idle)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--idle") from None
    opened = directory.find(run)
    root = opened.layout.root
    found = holder.read(opened.layout)
    if found is None or found.ended:
        raise Tempfail(
            f"{root} has no dispatcher to work for. Start one:\n{command('dispatch', root)}"
        )
    with recorded.reading(root) as query:
        sites = recorded.active_sites(query) or [site.Site()]
    terms = ticket.Ticket(
        root,
        opened.id,
        allocation="",
        addresses=found.routes,
        port=found.port,
        lease=min(each.worker.lease for each in sites),
        idle=seconds,
        cores=cores,
        local=found.here,
        transport=sites[0].network.transport,
    )
    folder = tempfile.mkdtemp(prefix="pilotage-worker-")
    try:
        path = os.path.join(folder, ticket.TICKET)
        with open(path, "w") as file:
            file.write(terms.to_json())
        tell(f"Working for {root}, whose dispatcher is on {found.host}.")
        code = agent.main(path)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    raise typer.Exit(code)
