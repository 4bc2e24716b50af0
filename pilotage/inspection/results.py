"""`pilotage.open`: a run's jobs and results, read without starting anything."""

import contextlib
import functools
import operator
import os
from base64 import b64decode
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from typing import Any, NamedTuple, Self

from pilotage.base.errors import PilotageError
from pilotage.inspection import failures, notebook
from pilotage.ledger import directory, named
from pilotage.ledger.queries.calls import Call
from pilotage.ledger.reader import Reader
from pilotage.pickling import modules, values
from pilotage.rundir.blobs import BlobStore
from pilotage.wire import keys, messages


class _Fields(NamedTuple):
    id: int
    key: str
    step: str
    state: str  # waiting, running, done, failed or cancelled.
    attempt: int
    node: str | None
    duration: float | None
    error: str | None


class Job(_Fields):
    """A job as it was when it was read."""

    name: str | None = None  # From `name=`. Not a field, since programs unpack the fields.


class Results:
    """A job is named by its id or its key. For one thread at a time."""

    def __init__(self, run: str | os.PathLike[str]) -> None:
        self._layout = directory.find(run).layout
        self._reader = Reader(self._layout)
        self._planned: dict[str, bool] = {}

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
        return map(self._job, self._reader.items("jobs", step=step, state=state))

    def job(self, job: int | str) -> Job:
        return self._job(self._find("job", job))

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

    def call(self, job: int | str) -> tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]:
        """The job's function, arguments and keyword arguments, with futures as their results."""
        found, query = self._find("job", job), self._reader.query
        if found["command"] is not None:
            raise PilotageError(f"Job {found['id']} is a command: {found['command']:.200}")
        row, spec = self._definition(found["step"], found["id"])
        store, needs = BlobStore(self._layout.blobs), []
        for key in row["extra"].get("needs", ()):
            if (needed := query("result", key=key))["state"] != messages.DONE:
                raise PilotageError(
                    f"Job {found['id']} takes the result of job {needed['job']}, which has none."
                )
            needs.append(b64decode(needed["result"]))
        function = values.unpack(spec.function, store)
        args, kwargs = values.unpack(b64decode(row["payload"]), store, needs)
        if function is operator.call and found["step"] != "call":  # It travelled as an argument.
            function, args = args[0], args[1:]
        elif function is modules.call_with:
            function, args = functools.partial(function, *args[:2]), args[2:]
        return function, args, kwargs

    def __repr__(self) -> str:
        return f"<Pilotage run {self._layout.root}>"

    def _repr_html_(self) -> str:
        return notebook.table(self._layout.root, self._reader.query("status")["jobs"].items())

    def _find(self, query: str, job: int | str) -> Any:
        if not isinstance(job, str):
            found = self._reader.query(query, id=job.__index__())
        elif (found := self._reader.query(query, name=job)) is None:
            found = self._reader.query(query, key=keys.named(job).hex())
            with contextlib.suppress(ValueError):
                found = found or self._reader.query(query, key=bytes.fromhex(job).hex())
        if found is None:
            raise KeyError(f"{self._layout.root} has no job {job!r}")
        return found

    def _job(self, row: dict[str, Any]) -> Job:
        error = None if row["state"] == messages.DONE else row["summary"]
        fields = (row[name] for name in ("step", "state", "attempt", "node", "duration"))
        name, key = row["name"], row["key"]
        # A pipeline's item and `key=` stand for a key, and a label does not.
        is_label = (
            name and not self._is_planned(row["step"], row["id"]) and keys.named(name).hex() != key
        )
        job = Job._make((row["id"], key if is_label else name or key, *fields, error))
        if is_label:
            job.name = name
        return job

    def _is_planned(self, step: str, job: int) -> bool:
        if step not in self._planned:
            self._planned[step] = self._definition(step, job)[1].planned
        return self._planned[step]

    def _definition(self, step: str, job: int) -> tuple[Call, messages.Spec]:
        (call,) = self._reader.query("calls", step=step, after=job + 1, limit=1)["items"]
        return call, named.load(messages.Spec, self._reader.query("spec", id=call["spec"]))


def open(run: str | os.PathLike[str]) -> Results:
    """Read a run's jobs and results, while it runs or afterwards. Nothing is started."""
    return Results(run)
