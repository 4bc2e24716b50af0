"""Reads what a run has recorded, whether or not it has a dispatcher."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager

from pilotage import site
from pilotage.client.pipeline.model import nearest
from pilotage.ledger import directory
from pilotage.ledger.pages import Query, every
from pilotage.ledger.queries.shapes import Counts, Job
from pilotage.ledger.reader import Reader
from pilotage.wire.errors import DataError, SiteError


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


def sites(query: Query, names: list[str] | None) -> list[str]:
    """The named sites, or else the run's own as their files now read. Encoded."""
    try:
        loaded = site.load_all(names or [each.source for each in active_sites(query)])
    except SiteError as error:
        if names:
            raise
        raise SiteError(f"{error}\nTo move the run to another site, give --site.") from None
    return [site.encode(each) for each in loaded]


def step_names(query: Query) -> list[str]:
    return [step["step"] for step in query("steps")]


def select(query: Query, target: str) -> Iterator[Job]:
    """The jobs that a word means. It is tried as an id, a step, a name and STEP:NAME in turn."""
    if target.isascii() and target.isdigit() and len(target) < 19:
        job = query("job", id=int(target))
        if job:
            return iter([job])
    steps = step_names(query)
    if target in steps:
        return every(query, "jobs", step=target)
    step, _, name = target.partition(":")
    for found in (every(query, "jobs", name=target), every(query, "jobs", step=step, name=name)):
        if first := next(found, None):
            return itertools.chain([first], found)
    advice = f"Give a job's number or name, or a step. {nearest(target, steps)}"
    raise DataError(f'The run has no job or step "{target}". {advice if steps else "It is empty."}')
