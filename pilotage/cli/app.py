"""The list of commands. Each module imports what is slow to load inside its command."""

from typing import Annotated

import typer

from pilotage.cli.commands import cancel, dispatch, init, logs, prune, status, web, why, worker
from pilotage.cli.commands.doctor import command as doctor
from pilotage.cli.commands.run import command as run

app = typer.Typer(
    help="Run Python functions and shell pipelines on SLURM and HTCondor.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(asked: bool) -> None:
    if asked:
        from pilotage import __version__

        print(f"pilotage {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_show_version, is_eager=True, help="Show the version and exit."
        ),
    ] = False,
) -> None:
    pass


app.command()(init.init)
app.command()(doctor.doctor)
app.command()(run.run)
app.command()(run.resubmit)
app.command()(status.status)
app.command()(status.watch)
app.command()(why.why)
app.command()(logs.logs)
app.command()(cancel.cancel)
app.command()(prune.prune)
app.command()(web.report)
app.command()(web.web)
app.command()(dispatch.dispatch)
app.command()(worker.worker)
