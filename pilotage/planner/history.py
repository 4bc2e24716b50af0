"""The jobs that a run had when a driver arrived, and which of them are no longer wanted."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from pilotage.ledger.pages import Query, every
from pilotage.pipeline.model import job_key
from pilotage.wire.messages import CANCELLED, DONE, FAILED


class Past(NamedTuple):
    id: int
    step: str
    name: str
    state: str
    attempt: int
    changed: float
    stamp: str


def past_jobs(query: Query) -> Iterator[Past]:
    """Only a pipeline's jobs: scripts may share the run."""
    for job in every(query, "jobs"):
        name = job["name"] or ""
        if job["key"] == job_key(job["step"], name).hex():
            facts = job["state"], job["attempt"], job["changed"], job["stamp"]
            yield Past(job["id"], job["step"], name, *facts)


class History:
    """Each `drop_` method gives the ids of jobs to cancel, and gives each once.

    What failed between `began` and `now` did so under a racing driver, while this one was starting.
    """

    def __init__(self, jobs: Iterable[Past], began: float = 0.0, now: float = 0.0) -> None:
        self.unsuccessful: dict[tuple[str, str], int] = {}  # The attempt that ended so.
        self._done: dict[int, int] = {}
        # Those that are waiting, running or failed, and that this driver has not submitted.
        self._open: defaultdict[str, dict[str, Past]] = defaultdict(dict)
        for job in jobs:
            # A time after `now` only shows that another host's clock is ahead.
            if job.state in (FAILED, CANCELLED) and not began < job.changed <= now:
                self.unsuccessful[job.step, job.name] = job.attempt
            if job.state == DONE:
                self._done[job.id] = job.attempt
            elif job.state != CANCELLED:
                self._open[job.step][job.name] = job

    @property
    def leftovers(self) -> bool:
        return any(self._open.values())

    def was_done(self, job: int, attempt: int) -> bool:
        return self._done.get(job) == attempt

    def taken_up(self, step: str, name: str) -> None:
        self._open[step].pop(name, None)

    def drop_other_steps(self, steps: Collection[str]) -> list[int]:
        gone = [step for step in self._open if step not in steps]
        return [job.id for step in gone for job in self._open.pop(step).values()]

    def drop_other_items(self, step: str, names: Iterable[str]) -> list[int]:
        jobs = self._open[step]
        return [jobs.pop(name).id for name in jobs.keys() - names] if jobs else []

    def drop_leftovers(self, stale: Collection[tuple[str, str | None]]) -> dict[int, str]:
        """With their stamps, since a racing driver may replace them before they are cancelled."""
        return {
            job.id: jobs.pop(name).stamp
            for step, jobs in self._open.items()
            for name, job in list(jobs.items())
            if job.state != FAILED and ((step, None) in stale or (step, name) in stale)
        }
