"""Keeps an executor's unfinished futures, and updates them from the session's messages."""

import contextlib
import sys
import threading
import time
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from pilotage.base.errors import PilotageError
from pilotage.client.futures import asked
from pilotage.client.futures.callbacks import Callbacks
from pilotage.client.futures.echo import Echo
from pilotage.client.futures.future import Future
from pilotage.connection.session import Admitted, Event, Session
from pilotage.ledger.directory import Run
from pilotage.pickling import values
from pilotage.rundir.blobs import BlobStore
from pilotage.wire import messages as m


def say(text: str) -> None:
    with contextlib.suppress(OSError, ValueError, AttributeError):  # There may be no stderr.
        sys.stderr.write(f"pilotage: {text}\n")
        sys.stderr.flush()


class Tracker:
    """Until the session has ended, only its thread changes the futures of admitted jobs."""

    def __init__(
        self,
        run: Run,
        sites: Sequence[str],
        max_workers: int,
        echo: bool,
        on_idle: Callable[[], None],
    ) -> None:
        self.store = BlobStore(run.layout.blobs)
        self.callbacks = Callbacks()
        self.session = Session(run, self._handle, sites=sites, max_workers=max_workers, echo=echo)
        self._echo = Echo() if echo else None
        self.fresh: set[Future[Any]] = set()  # Submitted, and not yet admitted.
        self.ended: Counter[str] = Counter()
        self.reused = 0
        self.advanced = time.monotonic()  # When a job was last admitted, started or ended.
        self.unloaded: weakref.WeakSet[Future[Any]] = weakref.WeakSet()  # Results in blobs.
        self._on_idle = on_idle
        self._jobs: dict[int, Future[Any]] = {}
        self._duplicates: dict[int, list[Future[Any]]] = {}  # Further futures with the same `key=`.
        self._dropped: weakref.WeakSet[Future[Any]] = weakref.WeakSet()  # To cancel on admission.
        self._admission = threading.Condition()

    def busy(self) -> bool:
        return bool(self.fresh or self._jobs)

    def unfinished(self) -> list[Future[Any]]:
        # Read in the order in which futures move between these, so that none is missed.
        futures = [*self.fresh.copy(), *self._jobs.copy().values()]
        futures += [each for duplicates in self._duplicates.copy().values() for each in duplicates]
        return list(dict.fromkeys(futures))

    def await_admission(self, futures: Iterable[Future[Any]]) -> None:
        for future in futures:
            if future._id is None and not self.session.forked:
                with self._admission:
                    while future._id is None and not future.done():
                        self._admission.wait()

    def cancel(self, futures: Iterable[Future[Any]]) -> None:
        """Cancel those that have not started, in one request."""
        waiting = [future for future in futures if future._is_waiting()]
        if not waiting or self.session.forked:
            return
        self.await_admission(waiting)
        if jobs := sorted({job._id for job in waiting if job._id and not job.done()}):
            # A session that has ended has finished these futures, or is about to.
            with contextlib.suppress(PilotageError, RuntimeError):
                self.session.cancel(jobs)

    def stop(self, future: Future[Any]) -> None:
        self.await_admission([future])
        if future._id and not future.done():
            with contextlib.suppress(PilotageError, RuntimeError):  # As in `cancel`.
                self.session.cancel([future._id], force=True, stop=True)

    def cancel_soon(self, futures: Iterable[Future[Any]]) -> None:
        """Like `cancel`, without waiting: a dropped iterator may be finalized on any thread."""
        futures = list(futures)
        self._dropped.update(future for future in futures if future._id is None)
        if jobs := [job._id for job in futures if job._id and job._is_waiting()]:
            self.session.cancel_soon(jobs)

    def abandon(self, error: Callable[[], Exception] | None = None) -> None:
        """End every unfinished future: with the halt's exception, with `error`, or as cancelled."""
        error = self.session.ended_error if self.session.halt else error
        for future in self.unfinished():
            if error:
                future._fail(error())
            else:
                future._finish(m.CANCELLED, b"", None)
            self.fresh.discard(future)
        self._jobs.clear()
        self._duplicates.clear()
        with self._admission:
            self._admission.notify_all()

    def _handle(self, event: Event) -> None:
        match event:
            case Admitted():
                self._admit(event)
            case m.Finished():
                self._finish(event)
            case m.Started(jobs):
                self.advanced = time.monotonic()
                for job in jobs:
                    for future in self._futures(job):
                        future._start()
            case m.Progress(job, _, value):
                self.advanced = time.monotonic()
                for future in self._futures(job):
                    future._start()
                    future._report(value)
            case m.Reused(count):
                self.reused += count
            case m.Output() if self._echo:
                self.callbacks.call([self._echo.add], event)
            case m.Notice(text):
                say(text)
            case m.Halt():
                self.abandon()
                self._on_idle()

    def _futures(self, job: int) -> list[Future[Any]]:
        return [self._jobs[job], *self._duplicates.get(job, ())] if job in self._jobs else []

    def _admit(self, event: Admitted) -> None:
        jobs = self._jobs
        if not jobs:
            self.advanced = time.monotonic()
        for future, job in zip(event.tokens, event.jobs, strict=True):
            future._id = job
            if jobs.setdefault(job, future) is not future:
                self._duplicates.setdefault(job, []).append(future)
        self.fresh.difference_update(event.tokens)
        self.reused += event.reused
        if start := asked.start_in(self.session.run):
            start.jobs.extend(event.jobs)
        if self._dropped:
            self.session.cancel_soon([job._id for job in event.tokens if job in self._dropped])
        with self._admission:
            self._admission.notify_all()

    def _finish(self, event: m.Finished) -> None:
        jobs, duplicates = self._jobs, self._duplicates
        self.advanced = time.monotonic()
        self.ended.update(event.states)
        if self._echo:
            self.callbacks.call([self._echo.end], event.jobs)
        for job, state, _, result, detail in zip(*event, strict=True):
            if (future := jobs.get(job)) is None:
                continue
            for each in (future, *duplicates.pop(job, ())) if duplicates else (future,):
                if not values.is_inline(result):
                    self.unloaded.add(each)
                each._finish(state, result, detail)
            del jobs[job]
        if not self.busy():
            self._on_idle()
