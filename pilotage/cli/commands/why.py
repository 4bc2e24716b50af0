"""`pilotage why` explains a run, a job or a file. It only reads, and never starts a dispatcher."""

import itertools
import json
import os
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from pilotage.base.errors import DataError
from pilotage.cli.commands.arguments import Json, RunPath
from pilotage.cli.display.terminal import plain, show

if TYPE_CHECKING:
    from pilotage.ledger.pages import Query

_MOST_JOBS = 5
_STATES_IN_ORDER_OF_INTEREST = ("failed", "waiting", "running", "cancelled", "done", "dropped")


def why(
    run: RunPath,
    job: Annotated[
        str | None,
        typer.Argument(
            metavar="JOB", help="A job's number or name, a step, or a file that a job made."
        ),
    ] = None,
    as_json: Json = False,
    script: Annotated[
        bool, typer.Option("--script", help="Print a bash script that repeats the job by hand.")
    ] = False,
) -> None:
    """Say why jobs wait, failed or ran again, or which job made a file."""
    from pilotage.cli.commands import recorded
    from pilotage.cli.display import batch
    from pilotage.inspection import advice, pipeline_steps, reasons

    if script and (job is None or as_json):
        raise typer.BadParameter("--script needs a JOB, and cannot go with --json")
    with recorded.reader(run) as reader:
        query, dispatched = reader.query, reader.dispatcher() is not None
        awaited = "" if dispatched else batch.awaited_job(run)
        dispatched = dispatched or bool(awaited)
        if job is not None and script:
            return _print_script(query, run, job)
        unstarted = pipeline_steps.unstarted(query)
        if job is None or (job in unstarted and recorded.is_step(query, job)):
            lines = [pipeline_steps.no_jobs_yet(unstarted[job])] if job else []
            lines += reasons.why(query, dispatched=dispatched)
            lines += advice.next_step(query, run, dispatched=dispatched)
        else:
            found, lines = _meant(query, job), []
            for number, lead in found[:_MOST_JOBS]:
                lines += [*lead, *reasons.job_details(query, number, dispatched=dispatched), ""]
            lines[-1:] = [f'"{job}" has more jobs than these.'] if found[_MOST_JOBS:] else []
    lines += [awaited] if awaited else []
    if as_json:
        print(json.dumps({"why": lines}, indent=2))
    else:
        show(lines)


def _meant(query: "Query", word: str) -> list[tuple[int, list[str]]]:
    """Jobs, each with the lines that introduce it. A file can also be the name of later jobs."""
    from pilotage.cli.commands import recorded
    from pilotage.inspection import provenance

    made = provenance.maker(query, word)
    found = [(made[0], [made[1]])] if made else []
    try:
        jobs = list(
            itertools.islice(
                recorded.select(query, word, _STATES_IN_ORDER_OF_INTEREST), _MOST_JOBS + 1
            )
        )
    except DataError as error:
        if not made and os.path.exists(word):
            raise DataError(f"No job of the run has declared {word} as an output.") from error
        if not made:
            raise
        return found
    named: list[tuple[int, list[str]]] = [
        (job["id"], []) for job in jobs if not made or job["id"] != made[0]
    ]
    is_job = word.isdecimal() or recorded.is_step(query, word)
    return named + found if is_job else found + named


def _print_script(query: "Query", run: str, word: str) -> None:
    from pilotage.cli.display import by_hand
    from pilotage.rundir.layout import Layout

    found = _meant(query, word)
    if len(found) != 1 and not (found and found[0][1]):
        numbers = ", ".join(str(number) for number, _ in found)
        raise DataError(f'"{word}" means several jobs, such as {numbers}. Give one job\'s number.')
    text = by_hand.script(query, Layout(run).root, found[0][0])
    sys.stdout.buffer.write(os.fsencode(plain(text) if sys.stdout.isatty() else text))
