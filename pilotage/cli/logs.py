"""`logs`."""

from typing import Annotated

import typer

from pilotage.cli.arguments import RunPath


def logs(
    run: RunPath,
    job: Annotated[
        str | None,
        typer.Argument(metavar="JOB", help="A job's number or name, or a step.  [default: all]"),
    ] = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Keep printing until the jobs end.")
    ] = False,
    attempt: Annotated[
        int | None, typer.Option(min=1, max=2**31, help="Which attempt.  [default: the latest]")
    ] = None,
) -> None:
    """Print what jobs wrote: their stdout on stdout, and their stderr on stderr."""
    import itertools
    import time

    from pilotage.cli import recorded
    from pilotage.cli.printer import Printer
    from pilotage.cli.terminal import tell

    with recorded.reader(run) as reader:
        jobs = recorded.select(reader.query, job) if job else reader.items("jobs")
        first = list(itertools.islice(jobs, 2))
        printer = Printer(reader.query, attempt, headings=len(first) != 1 or job is None)
        unfinished = [each for each in itertools.chain(first, jobs) if printer.catch_up(each)]
        grows = job is None or job in recorded.step_names(reader.query)
        quiet = 0
        while follow and (unfinished or (grows and quiet < 4)):
            dispatched = reader.dispatcher() is not None
            time.sleep(0.25 if dispatched else 0)
            if grows:
                unfinished += reader.items("jobs", step=job, after=printer.last_job)
            running = {each["id"] for each in reader.items("jobs", state="running")}
            waiting = {each["id"] for each in reader.items("jobs", state="waiting")} - running
            unfinished = [e for e in unfinished if e["id"] in waiting or printer.catch_up(e)]
            printer.last_job = max([printer.last_job, *(each["id"] for each in unfinished)])
            quiet = 0 if unfinished else quiet + 1
            if not dispatched:
                if unfinished:
                    tell("The run has no dispatcher, so there is no more to follow.")
                break
        if not printer.printed:
            tell("Nothing was printed.")
