"""`run` and `resubmit`."""

import os
from typing import Annotated

import typer

from pilotage.cli.commands.arguments import RunPath, Sites
from pilotage.cli.display.terminal import show, tell

Detach = Annotated[bool, typer.Option("--detach", help="Carry on in the background.")]
Again = Annotated[
    list[str] | None,
    typer.Option(metavar="STEP[:NAME]", help="Run these jobs even if nothing has changed."),
]


def _values(settings: list[str]) -> dict[str, str]:
    for setting in settings:
        if "=" not in setting:
            raise typer.BadParameter(f"write {setting}=VALUE.", param_hint="--set")
    return dict(setting.split("=", 1) for setting in settings)


def run(
    file: Annotated[
        str,
        typer.Argument(metavar="FILE", help="A pipeline (*.toml), or a list of commands."),
    ],
    targets: Annotated[
        list[str] | None,
        typer.Argument(metavar="[STEP[:NAME]]...", help="Only these jobs, and what they need."),
    ] = None,
    site: Sites = None,
    run: Annotated[
        str | None,
        typer.Option(
            metavar="DIR", help="The run's directory.  [default: .pilotage/<FILE's stem>]"
        ),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="Replace a value of [vars]."),
    ] = None,
    again: Again = None,
    accept: Annotated[
        list[str] | None,
        typer.Option(metavar="STEP[:NAME]", help="Take these jobs' outputs on disk as done."),
    ] = None,
    detach: Detach = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would run and why, and stop.")
    ] = False,
    show_script: Annotated[
        bool, typer.Option("--show-script", help="A dry run that also shows the start script.")
    ] = False,
) -> None:
    """Run a pipeline or a command list. Running it again runs only what changed."""
    from pilotage import site as site_files
    from pilotage.cli.commands.run import checks, follow
    from pilotage.ledger import directory
    from pilotage.pipeline import source
    from pilotage.pipeline.warnings import warnings_about
    from pilotage.planner.request import Request
    from pilotage.rundir.layout import Layout

    follow.catch_signals()
    values = _values(settings or [])
    pipeline = source.load(file, values)
    for warning in warnings_about(pipeline):
        tell(warning)
    stem = os.path.splitext(os.path.basename(file))[0]
    root = Layout(run or os.path.join(".pilotage", stem)).root
    sites = site_files.load_all(site or [])
    request = Request(True, tuple(targets or ()), tuple(again or ()), tuple(accept or ()))
    if dry_run or show_script:
        from pilotage.cli.commands.run import dry_run as dry

        with checks.reading(root) as query:
            checks.check_owner(root, pipeline, query("facts") if query else {})
            show(list(dry.describe(checks.rehearsal(root, pipeline, request, query), root)))
        show(dry.requests(sites, root, scripts=show_script))
        return
    checks.check(root, pipeline, request)
    misfit = checks.find_misfit(root, pipeline, request, sites)
    encoded = [site_files.encode(each) for each in sites]
    work = follow.Work(directory.create(root), encoded, pipeline, values, request, misfit)
    if detach and not misfit:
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
    again: Again = None,
    until_done: Annotated[
        bool, typer.Option("--until-done", help="After a tempfail, wait and try again.")
    ] = False,
    detach: Detach = False,
) -> None:
    """Finish a run's recorded work, on its own sites or on those given."""
    import random
    import time

    from pilotage.cli.commands.run import follow, resuming
    from pilotage.ledger import directory

    if detach and until_done:
        raise typer.BadParameter("it does not go with --until-done.", param_hint="--detach")
    follow.catch_signals()
    opened = directory.find(run)
    pause = 5.0
    while True:
        work = resuming.recorded_work(opened, site, retry=failed, again=again or [])
        if detach:
            from pilotage.cli.commands.run.detach import start

            start(work)
            return
        code = follow.attend(work, last=not until_done)
        if code != 75 or not until_done:
            raise typer.Exit(code)
        wait = pause * random.uniform(0.75, 1.25)
        tell(f"Trying again in {wait:.0f} s.")
        time.sleep(wait)
        failed, again, pause = False, None, min(2 * pause, 600.0)
