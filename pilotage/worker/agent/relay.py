"""Passes messages between a job and the dispatcher about its children, once their blobs are across.

Where files are shared, the blobs are there already and nothing waits.
"""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Optional

from pilotage.wire import messages as m
from pilotage.worker.agent.leases import Leases
from pilotage.worker.agent.slots import Job, Key
from pilotage.worker.job import pipes

if TYPE_CHECKING:
    from pilotage.worker.staging.files import Files

_Step = tuple[list[str], list[str], Callable[[], None]]  # What to upload, to fetch, and then to do.


class Relay:
    def __init__(self, leases: Leases, files: "Optional[Files]") -> None:
        self._leases = leases
        self._files = files
        self._steps: dict[Key, deque[_Step]] = {}  # The first of each waits for its blobs.

    def from_job(self, job: Job, kind: str, content: Any) -> None:
        children = self._leases.children_of(job)
        if kind == pipes.SUBMIT:
            key, fields, payload, extra = content
            spec = children.spec(*fields)
            blobs = [*fields[3], *(extra or {}).get("blobs", ())]
            self._after(job, (blobs, [], partial(children.submit, key, spec, payload, extra)))
        else:
            request = children.wait if kind == pipes.AWAIT else children.cancel
            self._after(job, ([], [], partial(request, content)))

    def to_job(self, job: Job, rows: list[tuple[Any, ...]], send: Callable[[Any], None]) -> None:
        blobs = [blob for row in rows for blob in (row[3] or {}).get("blobs", ())]
        self._after(job, ([], blobs, partial(send, ((job.key[0], job.attempt), rows))))

    def _after(self, job: Job, step: _Step) -> None:
        steps = self._steps.setdefault(job.key, deque())
        steps.append(step)
        if len(steps) == 1:
            self._advance(job)

    def _advance(self, job: Job, moved: Optional[bool] = None) -> None:
        """`moved` says whether the first step's transfer worked, if it has just ended."""
        steps = self._steps[job.key]
        if moved is False:  # The job runs again after a pause, and finds its children.
            self._leases.withdraw([job.key], m.TEMPFAIL)
        while steps and moved is not False and job.outcome is None:
            upload, fetch, then = steps[0]
            if self._files is not None and (upload or fetch) and not moved:
                self._files.exchange(*job.key, upload, fetch, partial(self._advance, job))
                return
            moved = None
            steps.popleft()
            then()
            self._leases.has_news(job)
        del self._steps[job.key]
