"""Polls jobs' output. Each poll prints what is new, and then yields whether work remains."""

from collections.abc import Iterator

from pilotage.cli.display.printer import Printer
from pilotage.inspection import ending, pipeline_steps
from pilotage.ledger.pages import Query, every
from pilotage.ledger.queries.shapes import Job

_IDLE_POLLS = 5  # A script has no unfinished job for a moment between two of its stages.


def of_jobs(printer: Printer, jobs: list[Job]) -> Iterator[bool]:
    while jobs := [job for job in jobs if printer.catch_up(job)]:
        yield True


def of_step(query: Query, printer: Printer, step: str | None) -> Iterator[bool]:
    """Poll a step, or with None the whole run, including jobs that are submitted later."""
    since, quiet = None, 0
    while quiet < _IDLE_POLLS:
        unfinished = _may_print(query, step)
        latest = query("status")["last_attempt"]
        for job in every(query, "jobs", step=step, printed=True, since=since):
            printer.catch_up(job)
        since, quiet = latest, 0 if unfinished else quiet + 1
        yield unfinished


def _may_print(query: Query, step: str | None) -> bool:
    if ending.is_planning(query) and (step is None or step in pipeline_steps.unstarted(query)):
        return True
    watched = pipeline_steps.with_earlier(query, step) if step else None
    rows = (row for row in query("steps") if watched is None or row["step"] in watched)
    return any(row["jobs"]["waiting"] or row["jobs"]["running"] for row in rows)
