"""`pilotage report` and `pilotage web`."""

import getpass
import os
import secrets
import socket
import sys
from contextlib import nullcontext
from typing import Annotated, TextIO

import typer

from pilotage.base.errors import PilotageError
from pilotage.cli.commands.arguments import RunPath, unwritable
from pilotage.cli.display.terminal import show, tell


def report(
    run: RunPath,
    output: Annotated[
        str | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="Default: RUN/report.html, or standard output."
        ),
    ] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Export the jobs as CSV.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Export the jobs as JSON.")] = False,
) -> None:
    """Write a run's timeline, use of cores and suggested resources as one HTML file."""
    from pilotage.ledger import directory
    from pilotage.ledger.reader import Reader
    from pilotage.web import report as reports

    if as_csv and as_json:
        raise typer.BadParameter("give --csv or --json, not both")
    export = reports.write_csv if as_csv else reports.write_json if as_json else None
    suffix = os.path.splitext(output or "")[1].lower()
    if not export and suffix in (".csv", ".json"):
        raise typer.BadParameter(f"{output} would hold HTML. Add --{suffix[1:]}.", param_hint="-o")
    layout = directory.find(run).layout
    path = output or ("-" if export else os.path.join(run, "report.html"))
    with Reader(layout) as reader:
        page = "" if export else reports.html(reader, layout.root)
        with nullcontext(sys.stdout) if path == "-" else _create(path) as file:
            if export:
                export(reader, file)
            else:
                file.write(page)
    if path != "-":
        show([path])


def _create(path: str) -> TextIO:
    try:
        return open(path, "w", encoding="utf-8", errors="backslashreplace", newline="")
    except OSError as error:
        raise unwritable(path, error) from None


def web(
    run: RunPath,
    port: Annotated[int, typer.Option(min=0, max=65535, help="Default: any free one.")] = 0,
) -> None:
    """Serve a live page about a run, on loopback, until Ctrl-C."""
    import uvicorn

    from pilotage.ledger import directory
    from pilotage.ledger.reader import Reader
    from pilotage.web.live import application

    layout = directory.find(run).layout
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        why = os.strerror(error.errno or 0)
        raise PilotageError(
            f"Cannot listen on port {port}: {why}. Choose another --port."
        ) from error
    port, token = listener.getsockname()[1], secrets.token_urlsafe(24)
    tunnel = f"ssh -N -L {port}:127.0.0.1:{port} {getpass.getuser()}@{socket.gethostname()}"
    tell("From your own computer, open the tunnel and then the page. Ctrl-C ends it.")
    show([tunnel, f"http://127.0.0.1:{port}/?token={token}"])
    sys.stdout.flush()
    with listener, Reader(layout) as reader:
        # No access log, since each address holds the token.
        config = uvicorn.Config(
            application(reader, layout.root, token), log_level="error", access_log=False, ws="none"
        )
        uvicorn.Server(config).run(sockets=[listener])
