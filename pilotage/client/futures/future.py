"""The future of a job.

A script may hold a million of these, so they keep only what `concurrent.futures.wait` and
`as_completed` need: `_state`, `_waiters`, and a lock as `_condition`. Results are unpickled by the
thread that asks for them, never by the session's. Only this file uses those private names.
"""

import concurrent.futures
import contextlib
import os
import queue
import sys
import threading
from _thread import RLock
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from concurrent.futures._base import CANCELLED_AND_NOTIFIED as CANCELLED
from concurrent.futures._base import FINISHED, PENDING, RUNNING
from typing import Any, Protocol, Self, TypeVar

from pilotage.base.errors import DependencyError, JobError, PilotageError
from pilotage.client.futures import freeing
from pilotage.client.futures.callbacks import Callbacks
from pilotage.client.identity import large
from pilotage.client.identity.fingerprint import Marked
from pilotage.connection.session import Session
from pilotage.inspection import failures, notebook
from pilotage.pickling import values
from pilotage.rundir.blobs import BlobStore
from pilotage.wire import messages

T = TypeVar("T")

_OVER = (FINISHED, CANCELLED)
_loaded = RLock()  # Nothing else is ever locked under it.
_Failure = tuple[str, messages.Detail]  # The state in which the job ended, and why.


class Owner(Protocol):
    """What a future needs of the tracker that follows its job."""

    store: BlobStore
    callbacks: Callbacks
    session: Session

    def await_admission(self, futures: Iterable["Future[Any]"]) -> None: ...

    def cancel(self, futures: Iterable["Future[Any]"]) -> None: ...

    def stop(self, future: "Future[Any]") -> None: ...


class Waiter(queue.SimpleQueue["Future[Any]"]):
    """Queues the futures that it was added to, as they end."""

    add_result = add_exception = add_cancelled = queue.SimpleQueue.put


class Taken:
    """Whether the script has taken a future's result. It may outlive the future."""

    is_true = False


class Future(concurrent.futures.Future[T], values.Dependency, Marked):
    """A `concurrent.futures.Future` that can also be an argument of a later job."""

    # Few futures set these, so defaults in the class save memory.
    _after: Sequence["Future[Any]"] = ()
    _name: str | None = None
    _given_key: str | None = None
    _failure: _Failure | None = None
    _exception: BaseException | None = None
    _callbacks: Sequence[Callable[[Self], object]] = ()
    _listeners: Sequence[Callable[[Self, Any], object]] = ()
    _progress = b""
    _is_transient = False  # Its stored result goes when this future does.
    _may_be_freed = False  # An earlier run of the script may have removed that result.
    _stored = ""  # The path of that result.
    _remake: Callable[[], "Future[Any]"] | None = None  # Runs the job again for a freed result.
    _roots: Mapping[int, Any] = {}  # The user's classes that its result may hold.
    _taken: Taken | None = None
    _condition: Any
    _waiters: list[Any]

    def __init__(self, tracker: Owner, step: str) -> None:
        self._condition = RLock()
        self._state = PENDING
        self._waiters = []
        self._tracker = tracker
        self._step = step
        self._key = b""  # Stays empty if the job never leaves this process.
        self._id: int | None = None
        self._packed: bytes | None = None
        self._result: Any = None

    @property
    def id(self) -> int | None:
        """The job's number in its run. Waits until it is accepted; None if it never was."""
        self._tracker.await_admission([self])
        return self._id

    @property
    def key(self) -> str:
        """What `key=` gave, or else the job's computed key in hexadecimal."""
        return self._given_key or self._key.hex()

    @property
    def progress(self) -> Any:
        """The latest value that the job gave to `pilotage.report`, or None."""
        return values.unpack(self._progress, self._tracker.store)

    def logs(self) -> str:
        """What the job's latest attempt has printed so far: its stdout, and then its stderr."""
        from pilotage.inspection.logs import printed
        from pilotage.ledger.reader import Reader

        if (job := self.id) is None:
            return ""
        run = self._tracker.session.run
        if run.temporary and not os.path.exists(run.layout.identity):
            raise PilotageError(
                "The logs went with the temporary run. Read them before the executor shuts "
                "down, or give it `run=`."
            )
        with Reader(run.layout) as reader:
            return printed(reader.query, job)

    def add_progress_callback(self, fn: Callable[[Self, Any], object]) -> None:
        """Call `fn(future, value)` for the latest value reported so far, and for each later one."""
        with self._condition:
            self._listeners = [*self._listeners, fn]
            if self._progress:
                self._tracker.callbacks.call([self._call_listeners], [fn], self._progress)

    def add_done_callback(self, fn: Callable[[Self], object]) -> None:
        with self._condition:
            if self._state not in _OVER:
                self._callbacks = [*self._callbacks, fn]
                return
        super().add_done_callback(fn)  # type: ignore[arg-type]

    def cancel(self) -> bool:
        """Ask the dispatcher to cancel the job. True only if it never started, and never will."""
        self._tracker.cancel([self])
        return self.cancelled()

    def stop(self) -> None:
        """End the job even if it is running, and for good. Its `finally` blocks run first."""
        self._tracker.stop(self)

    def result(self, timeout: float | None = None) -> T:
        if (error := self.exception(timeout)) is not None:
            raise error
        if self._remake:
            return self._remade(timeout)
        return self._result  # type: ignore[no-any-return]

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if large.unverified:
            large.verify()
        if self._state != FINISHED:
            self._wait(timeout)
        # Callers such as asyncio take None as a promise that `result` will not raise.
        if self._packed is not None:
            self._load()
        error = self._exception
        if isinstance(error, StopIteration) and _caller() == "asyncio.futures":
            return self._for_asyncio(error)
        return error

    # These take no lock, since `concurrent.futures.wait` may hold it while it asks another future.

    def done(self) -> bool:
        return self._state in _OVER

    def cancelled(self) -> bool:
        return self._state == CANCELLED

    def running(self) -> bool:
        return self._state == RUNNING

    def __await__(self) -> Generator[Any, None, T]:
        import asyncio

        return asyncio.wrap_future(self).__await__()

    def _get_snapshot(self) -> tuple[bool, bool, Any, BaseException | None]:
        """How asyncio reads a future since Python 3.15."""
        if self._state != FINISHED:
            return self.done(), self.cancelled(), None, None
        try:
            return True, False, self.result(), None
        except BaseException as error:
            return True, False, None, self._for_asyncio(error)

    def _for_asyncio(self, error: BaseException | None) -> BaseException | None:
        """An `await` would hang on a StopIteration, or take it for a result."""
        if not isinstance(error, StopIteration):
            return error
        replacement = RuntimeError(f"{self._subject()} raised StopIteration")
        replacement.__cause__ = error
        return replacement

    def set_result(self, result: T) -> None:
        raise concurrent.futures.InvalidStateError("Only its job can finish this future.")

    def set_exception(self, exception: BaseException | None) -> None:
        raise concurrent.futures.InvalidStateError("Only its job can finish this future.")

    def __repr__(self) -> str:
        return f"<pilotage.Future {self._label()}: {self._status()}>"

    def _repr_html_(self) -> str:
        return notebook.table(self._label(), [("state", self._status()), ("key", self.key)])

    def _label(self) -> str:
        name = f"{self._step}, {self._name}" if self._name else self._step
        return f"job {self._id} ({name})" if self._id else f"a job ({name})"

    def _status(self) -> str:
        if self._state != FINISHED:
            return {PENDING: "waiting", RUNNING: "running"}.get(self._state, "cancelled")
        if self._failure:
            return f"failed: {self._failure[1].get('summary', self._failure[0])}"
        return "done" if self._exception is None else f"failed: {self._exception}"

    @property
    def _mark(self) -> bytes:  # type: ignore[override]
        return self._key

    def _is_waiting(self) -> bool:
        """Takes no lock, so a finalizer may call it."""
        return self._state == PENDING

    def _add_waiter(self, waiter: Waiter) -> None:
        with self._condition:
            if self._state in _OVER:
                waiter.add_result(self)
            else:
                self._waiters.append(waiter)

    def _wait(self, timeout: float | None) -> None:
        if self._tracker.session.forked and self._state not in _OVER:
            raise RuntimeError("A future cannot be waited for in a forked process.")
        limit = None if timeout is None else min(max(timeout, 0), threading.TIMEOUT_MAX)
        self._add_waiter(waiter := Waiter())
        try:
            with contextlib.suppress(queue.Empty):
                waiter.get(timeout=limit)
        finally:
            with self._condition, contextlib.suppress(ValueError):  # It had ended already.
                self._waiters.remove(waiter)
        if self._state == CANCELLED:
            raise concurrent.futures.CancelledError
        if self._state != FINISHED:
            raise TimeoutError

    def _load(self) -> None:
        """Unpickling runs the user's code, so no lock is held. Of two threads, the first counts."""
        if (packed := self._packed) is None:
            return
        if self._taken:
            self._taken.is_true = True
        result, exception = None, None
        if self._failure:
            exception = self._explain(packed, *self._failure)
        else:
            try:
                result = values.unpack(packed, self._tracker.store)
                self._remake = None
            except Exception as error:
                if self._remake and self._stored and not os.path.exists(self._stored):
                    return  # `result` runs the job again. Callers of `exception` may hold locks.
                exception = failures.unloadable(self._subject(), error)
        with _loaded:
            if self._packed is not None:
                self._result, self._exception = result, exception
                self._packed = None

    def _remade(self, timeout: float | None) -> T:
        assert self._remake is not None
        try:
            again = self._remake()
        except RuntimeError:
            raise JobError(
                f"{self._subject()} has `keep=False`, and an earlier run has freed its result. "
                "To have it made again, ask for it before the executor shuts down."
            ) from None
        self._remake = lambda: again
        return again.result(timeout)  # type: ignore[no-any-return]

    def _keep(self) -> None:
        """A job that reads this result has not succeeded, so the result may be needed again."""
        self._is_transient = False
        freeing.keep(self._stored)

    def _subject(self) -> str:
        label = self._label()
        return label[0].upper() + label[1:]

    def _explain(self, packed: bytes, state: str, detail: messages.Detail) -> BaseException:
        if detail.get("cause") == "dependency" and (first := self._first_failure()) is not self:
            what = "was cancelled" if first.cancelled() else first._status()
            error = DependencyError(
                f"{self._subject()} did not run, because {first._label()} {what}"
            )
            error.__cause__ = None if first.cancelled() else first.exception()
            return error
        return failures.exception_for(self._subject(), state, packed, detail, self._tracker.store)

    def _unsuccessful(self) -> bool:
        failed = self._failure is not None or self._exception is not None
        return self._state == CANCELLED or (self._state == FINISHED and failed)

    def _first_failure(self) -> "Future[Any]":
        """The job whose failure began the chain that ends in this one."""
        chain: list[Future[Any]] = [self]
        while earlier := next(filter(Future._unsuccessful, chain[-1]._after), None):
            chain.append(earlier)
        for link in chain[:-1]:
            link._after = chain[-1:]
        return chain[-1]

    def _start(self) -> None:
        with self._condition:
            if self._state == PENDING:
                self._state = RUNNING

    def _report(self, packed: bytes) -> None:
        with self._condition:
            self._progress = packed
            if self._listeners:
                self._tracker.callbacks.call([self._call_listeners], self._listeners, packed)

    def _call_listeners(
        self, listeners: Sequence[Callable[[Self, Any], object]], packed: bytes
    ) -> None:
        for listener in listeners:
            listener(self, values.unpack(packed, self._tracker.store))

    def _finish(self, state: str, packed: bytes, detail: messages.Detail | None) -> None:
        if state == messages.DONE:
            varies = detail is not None and "varies" in detail  # It could not be made again.
            if self._is_transient and not varies and values.is_apart(packed, self._id or 0):
                self._stored = self._tracker.store.path(values.blobs_of(packed)[0])
                freeing.when_dropped(self, self._stored)
            self._end(FINISHED, packed)
        elif detail and detail.get("cause") == "stopped":
            self._progress = packed or self._progress
            self._end(FINISHED, b"", (state, detail))
        elif state == messages.CANCELLED and not (detail and detail.get("cause") == "dependency"):
            self._end(CANCELLED, None)
        else:
            self._end(FINISHED, packed, (state, detail or {}))

    def _fail(self, error: BaseException) -> None:
        with self._condition:
            if self._state not in _OVER:
                self._exception = error
                self._end(FINISHED, None)

    def _release_dependencies(self, succeeded: bool) -> None:
        for earlier in () if succeeded else self._after:
            earlier._keep()
        if not (self._failure and self._failure[1].get("cause") == "dependency"):
            self._after = ()  # Otherwise they are kept to name the one that failed.

    def _end(self, state: str, packed: bytes | None, failure: _Failure | None = None) -> None:
        with self._condition:
            if self._state in _OVER:
                return
            if failure:
                self._failure = failure
            if self._after:
                self._release_dependencies(succeeded=packed is not None and not failure)
            self._packed = packed
            self._state = state
            for waiter in self._waiters:
                if state == CANCELLED:
                    waiter.add_cancelled(self)
                elif failure or self._exception is not None:
                    waiter.add_exception(self)
                else:
                    waiter.add_result(self)
        if self._callbacks:
            self._tracker.callbacks.call(self._callbacks, self)
            self._callbacks = ()


def _caller() -> object:
    """The module that called the function that calls this."""
    return sys._getframe(2).f_globals.get("__name__")
