"""Looks at jobs' output again and again. Each look prints the news, and yields if work remains."""

from collections.abc import Iterator

from pilotage.cli.display.printer import Printer
from pilotage.inspection import outlook
from pilotage.ledger.pages import Query, every
from pilotage.ledger.queries.shapes import Job

_QUIET = 5  # A pipeline has no unfinished job for a moment between two steps.


def of_jobs(printer: Printer, jobs: list[Job]) -> Iterator[bool]:
    while jobs := [job for job in jobs if printer.catch_up(job)]:
        yield True


def of_step(query: Query, printer: Printer, step: str | None) -> Iterator[bool]:
    """Or of the whole run. Jobs that are submitted later count too."""
    feeding = outlook.feeding(query, step) if step else None
    since, quiet = None, 0
    while quiet < _QUIET:
        unfinished = any(
            row["jobs"]["waiting"] or row["jobs"]["running"]
            for row in query("steps")
            if feeding is None or row["step"] in feeding
        )
        latest = query("status")["last_attempt"]
        for job in every(query, "jobs", step=step, printed=True, since=since):
            printer.catch_up(job)
        since, quiet = latest, 0 if unfinished else quiet + 1
        yield unfinished
