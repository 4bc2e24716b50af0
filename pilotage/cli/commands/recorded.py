"""Reads what a run has recorded, whether or not it has a dispatcher."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pilotage import site
from pilotage.base.errors import DataError, SiteError
from pilotage.inspection import pipeline_steps
from pilotage.ledger import directory
from pilotage.ledger.pages import Query, every
from pilotage.ledger.queries.shapes import Counts, Job
from pilotage.ledger.reader import Reader
from pilotage.text.spelling import suggestion


def reader(path: str) -> Reader:
    return Reader(directory.find(path).layout)


@contextmanager
def reading(path: str) -> Iterator[Query]:
    with reader(path) as opened:
        yield opened.query


def counts(query: Query) -> Counts:
    jobs: Counts = query("status")["jobs"]
    return jobs


def has_jobs(query: Query) -> bool:
    return any(counts(query).values())


def active_sites(query: Query) -> list[site.Site]:
    return [site.decode(row["site"]) for row in query("sites") if row["active"]]


def sites(query: Query, names: list[str] | None, own: list[str] | None = None) -> list[str]:
    """The named sites, or else the run's own as their files now read. Encoded."""
    try:
        loaded = site.load_all(names or own or [each.source for each in active_sites(query)])
    except SiteError as error:
        if names:
            raise
        raise SiteError(f"{error}\nTo move the run to another site, give --site.") from None
    return [site.encode(each) for each in loaded]


def step_names(query: Query) -> list[str]:
    return [step["step"] for step in query("steps")]


def _numbered(query: Query, target: str) -> Job | None:
    is_number = target.isascii() and target.isdigit() and len(target) < 19
    job: Job | None = query("job", id=int(target)) if is_number else None
    return job


def is_step(query: Query, target: str) -> bool:
    """Whether the word means a step, which may have no jobs yet."""
    return not _numbered(query, target) and (
        target in step_names(query) or target in pipeline_steps.unstarted(query)
    )


def select(query: Query, target: str, states: Sequence[str] | None = None) -> Iterator[Job]:
    """The jobs that a word means. It is tried as an id, a step, a name and STEP:NAME in turn.

    With `states`, only the jobs in those, and in that order.
    """
    if is_step(query, target):
        if unstarted := pipeline_steps.unstarted(query).get(target):
            raise DataError(pipeline_steps.no_jobs_yet(unstarted))
        if states is None:
            return every(query, "jobs", step=target)
        return (job for state in states for job in every(query, "jobs", step=target, state=state))
    jobs = _named(query, target)
    if states is None:
        return iter(jobs)
    return (job for state in states for job in jobs if job["state"] == state)


def _named(query: Query, target: str) -> list[Job]:
    if job := _numbered(query, target):
        return [job]
    step, _, name = target.partition(":")
    for filters in ({"name": target}, {"step": step, "name": name}):
        if found := list(every(query, "jobs", **filters)):
            return found
    steps = [*step_names(query), *pipeline_steps.unstarted(query)]
    if step in steps:
        raise DataError(f'The step "{step}" has no job named "{name}".')
    advice = f"Give a job's number or name, or a step. {suggestion(target, steps)}"
    raise DataError(f'The run has no job or step "{target}". {advice if steps else "It is empty."}')
