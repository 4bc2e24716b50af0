"""`pilotage.open`: a run's jobs and results, read without starting anything."""

import contextlib
import os
from base64 import b64decode
from collections.abc import Iterator
from concurrent.futures import CancelledError
from typing import Any, NamedTuple, Self

from pilotage.base.errors import PilotageError
from pilotage.inspection import failures, notebook
from pilotage.ledger import directory
from pilotage.ledger.reader import Reader
from pilotage.pickling import values
from pilotage.rundir.blobs import BlobStore
from pilotage.wire import messages


class Job(NamedTuple):
    """A job as it was when it was read."""

    id: int
    key: str
    step: str
    state: str  # waiting, running, done, failed or cancelled.
    attempt: int
    node: str | None
    duration: float | None
    error: str | None


class Results:
    """A job is named by its id or its key. For one thread at a time."""

    def __init__(self, run: str | os.PathLike[str]) -> None:
        self._layout = directory.find(run).layout
        self._reader = Reader(self._layout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._reader.close()

    def status(self) -> dict[str, Any]:
        """`jobs` counted by state, the live `allocations`, and the `workers` on their nodes."""
        status = self._reader.query("status")
        workers = list(self._reader.items("workers", live=True))
        return {"jobs": status["jobs"], "allocations": status["allocations"], "workers": workers}

    def jobs(self, *, step: str | None = None, state: str | None = None) -> Iterator[Job]:
        states = "waiting", "running", "done", "failed", "cancelled"
        if state not in (None, *states):
            raise ValueError(f"state={state!r}: it must be one of {', '.join(states)}.")
        return map(_job, self._reader.items("jobs", step=step, state=state))

    def job(self, job: int | str) -> Job:
        return _job(self._find("job", job))

    def result(self, job: int | str) -> Any:
        """What the job returned. Raises what its future would, if it has no result."""
        found = self._find("result", job)
        subject, state = f"Job {found['job']}", found["state"]
        detail = found["detail"] or messages.Detail()
        if found["result"] is None:
            raise PilotageError(f"{subject} has no result yet: it is {state}.")
        packed, store = b64decode(found["result"]), BlobStore(self._layout.blobs)
        if state == messages.CANCELLED and detail.get("cause") != "dependency":
            raise CancelledError(f"{subject} was cancelled.")
        if state != messages.DONE:
            raise failures.exception_for(subject, state, packed, detail, store)
        try:
            return values.unpack(packed, store)
        except Exception as error:
            raise failures.unloadable(subject, error) from error

    def __repr__(self) -> str:
        return f"<Pilotage run {self._layout.root}>"

    def _repr_html_(self) -> str:
        return notebook.table(self._layout.root, self._reader.query("status")["jobs"].items())

    def _find(self, query: str, job: int | str) -> Any:
        if not isinstance(job, str):
            found = self._reader.query(query, id=job.__index__())
        elif (found := self._reader.query(query, name=job)) is None:
            with contextlib.suppress(ValueError):
                found = self._reader.query(query, key=bytes.fromhex(job).hex())
        if found is None:
            raise KeyError(f"{self._layout.root} has no job {job!r}")
        return found


def _job(row: dict[str, Any]) -> Job:
    error = None if row["state"] == messages.DONE else row["summary"]
    fields = (row[name] for name in ("step", "state", "attempt", "node", "duration"))
    return Job._make((row["id"], row["name"] or row["key"], *fields, error))


def open(run: str | os.PathLike[str]) -> Results:
    """Read a run's jobs and results, while it runs or afterwards. Nothing is started."""
    return Results(run)
