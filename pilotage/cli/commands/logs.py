"""`pilotage logs` prints what jobs wrote."""

from typing import Annotated

import typer

from pilotage.cli.commands.arguments import RunPath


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
    import time

    from pilotage.cli.commands import recorded
    from pilotage.cli.display import polling
    from pilotage.cli.display.printer import Printer
    from pilotage.cli.display.terminal import tell

    with recorded.reader(run) as reader:
        query = reader.query
        if job is None or recorded.is_step(query, job):
            sizes = {row["step"]: sum(row["jobs"].values()) for row in query("steps")}
            printer = Printer(query, attempt, headings=job is None or sizes.get(job) != 1)
            polls = polling.of_step(query, printer, job)
        else:
            jobs = list(recorded.select(query, job))
            printer = Printer(query, attempt, headings=len(jobs) != 1)
            polls = polling.of_jobs(printer, jobs)
        # The dispatcher is asked for before each poll. If there is none, that poll is the last.
        dispatched, began = follow and reader.dispatcher() is not None, time.monotonic()
        for unfinished in polls:
            if not dispatched:
                if follow and unfinished:
                    tell("The run has no dispatcher, so there is no more to follow.")
                break
            # The pause grows with the cost of a poll, so that a huge run is not kept busy.
            time.sleep(min(max(0.25, 3 * (time.monotonic() - began)), 5.0))
            dispatched, began = reader.dispatcher() is not None, time.monotonic()
        if not printer.printed:
            tell("Nothing was printed.")
