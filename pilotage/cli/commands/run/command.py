"""`run` and `resubmit`."""

import os
from typing import Annotated

import typer

from pilotage.base.errors import DataError
from pilotage.cli.commands.arguments import RunPath, Sites
from pilotage.cli.display.terminal import command, show, tell


def run(
    file: Annotated[
        str,
        typer.Argument(metavar="FILE", help="A pipeline (*.toml), or a list of commands."),
    ],
    site: Sites = None,
    run: Annotated[
        str | None,
        typer.Option(
            metavar="DIR", help="The run's directory.  [default: .pilotage/<FILE's stem>]"
        ),
    ] = None,
    detach: Annotated[bool, typer.Option("--detach", help="Carry on in the background.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the steps and the submit script, and stop.")
    ] = False,
) -> None:
    """Run a pipeline or a command list. Running it again runs only what changed."""
    from pilotage import site as site_files
    from pilotage.cli.commands.run import dry_run as dry
    from pilotage.cli.commands.run import follow
    from pilotage.ledger import directory
    from pilotage.pipeline import source
    from pilotage.pipeline.plan import Planner
    from pilotage.pipeline.warnings import warnings_about
    from pilotage.rundir.layout import Layout

    follow.catch_signals()
    pipeline = source.load(file)
    for warning in warnings_about(pipeline):
        tell(warning)
    stem = os.path.splitext(os.path.basename(file))[0]
    path = Layout(run or os.path.join(".pilotage", stem)).root
    sites = site_files.load_all(site or [])
    planner = Planner(pipeline, path)
    planner.check()
    if dry_run:
        show(dry.describe(planner, sites, path))
        return
    opened = directory.create(path)
    work = follow.Work(opened, [site_files.encode(each) for each in sites], planner, retry=True)
    if detach:
        from pilotage.cli.commands.run.detach import start

        start(work)
        return
    raise typer.Exit(follow.attend(work))


def resubmit(
    run: RunPath,
    site: Sites = None,
    failed: Annotated[
        bool, typer.Option("--failed", help="Also run the failed jobs, and what follows them.")
    ] = False,
    until_done: Annotated[
        bool, typer.Option("--until-done", help="After a tempfail, wait and try again.")
    ] = False,
) -> None:
    """Finish a run's recorded work, on its own sites or on those given."""
    import random
    import time

    from pilotage.cli.commands import recorded
    from pilotage.cli.commands.run import follow
    from pilotage.ledger import directory
    from pilotage.pipeline import source
    from pilotage.pipeline.plan import Planner

    follow.catch_signals()
    opened = directory.find(run)
    pause = 5.0
    while True:
        with recorded.reading(run) as query:
            pipeline = source.remembered(query("facts"))
            sites = recorded.sites(query, site)
            if pipeline is None and not recorded.has_jobs(query):
                raise DataError(
                    f"{opened.layout.root} has no recorded work. "
                    f"Start it with `{command('run')} FILE`, or with its script."
                )
        planner = Planner(pipeline, opened.layout.root) if pipeline else None
        if planner:
            if not os.path.isdir(planner.directory):
                raise DataError(
                    f"The jobs of {opened.layout.root} ran in {planner.directory}, which is gone. "
                    f"If it has moved, use `{command('run')} FILE` in its new place."
                )
            if source.was_edited(planner.pipeline):
                tell(f"{planner.pipeline.path} has been edited. `run` would use the new version.")
            planner.check()
        code = follow.attend(follow.Work(opened, sites, planner, retry=failed), last=not until_done)
        if code != 75 or not until_done:
            raise typer.Exit(code)
        wait = pause * random.uniform(0.75, 1.25)
        tell(f"Trying again in {wait:.0f} s.")
        time.sleep(wait)
        failed, pause = False, min(2 * pause, 600.0)
