"""The thread that looks after one executor: it says why jobs wait, and closes the run."""

import contextlib
import functools
import queue
import threading
import time
from collections.abc import Sequence

from pilotage.base.errors import PilotageError, Tempfail
from pilotage.client.futures import asked, exiting, folders, freeing
from pilotage.client.futures.tracker import Tracker, say
from pilotage.client.identity import large
from pilotage.connection.session import resubmit_command
from pilotage.connection.starter import DispatcherProcess
from pilotage.ledger.directory import Run
from pilotage.pickling.values import blobs_of
from pilotage.wire.messages import FAILED

STALL = 30.0
"""After this long without progress, a script says why it waits."""

_TICK = 1.0
_SHUTDOWN_TIMEOUT = 60.0
_DETACHED = (
    "The executor was detached before this job ended. To collect its result, submit it again "
    "with the same `run=`, or use `pilotage.open`."
)


class ExecutorMonitor:
    def __init__(self, run: Run, sites: Sequence[str], max_workers: int, echo: bool) -> None:
        self.run = run
        self.closing = False
        self.closed = threading.Event()
        self.submitting = threading.RLock()  # Held while a job is given to the session.
        self._wake: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._interrupted = self._detached = False
        self._reused_seen = self._reused_said = 0
        self._explained = ""
        self._explained_at = 0.0
        self.tracker = Tracker(run, sites, max_workers, echo, self._on_idle)

    def start(self, candidate: DispatcherProcess | None) -> None:
        exiting.opened(self)
        self.tracker.session.start(candidate)
        threading.Thread(target=self._main, name="pilotage-monitor", daemon=True).start()

    def release(self) -> None:
        """Close once the jobs have ended. Takes no lock, so a finalizer may call it."""
        self.closing = True
        self._wake.put(None)

    def interrupt(self) -> None:
        """Close now, leaving unfinished jobs queued. A signal handler may call it."""
        self._interrupted = True
        self.release()
        self.tracker.session.begin_leave()

    def shutdown(self, wait: bool, cancel_futures: bool) -> None:
        if self.tracker.session.forked:
            return
        try:
            self.release()
            large.verify(is_last=True)
            if cancel_futures:
                with self.submitting:
                    futures = self.tracker.unfinished()
                self.tracker.cancel(futures)
            if wait:
                self.closed.wait()
                self.tracker.callbacks.drain()
        except (KeyboardInterrupt, exiting.Terminated):
            self.stop()
            raise

    def detach(self) -> None:
        """Hang up once every job is accepted. The dispatcher sees a named run's jobs through."""
        self.release()
        with self.submitting:
            futures = self.tracker.unfinished()
        self.tracker.await_admission(futures)
        if self.tracker.session.halt:
            raise self.tracker.session.ended_error()
        self._detached = True
        self.shutdown(wait=True, cancel_futures=False)

    def note_early_exit(self) -> None:
        if start := asked.start_in(self.run):
            start.was_stopped = True

    def stop(self) -> None:
        if not self.tracker.session.forked:
            self.interrupt()
            self.closed.wait(exiting.LEAVE_TIMEOUT + 2)

    def _on_idle(self) -> None:
        if self.closing or self.tracker.session.halt:
            self._wake.put(None)

    def _is_over(self) -> bool:
        if self._interrupted or self._detached or self.tracker.session.halt:
            return True
        if not self.closing or self.tracker.busy():
            return False
        with self.submitting:
            return not self.tracker.busy()

    def _main(self) -> None:
        try:
            while not self._is_over():
                with contextlib.suppress(queue.Empty):
                    self._wake.get(timeout=_TICK)
                if self.tracker.reused == self._reused_seen:
                    self._say_reused()
                self._reused_seen = self.tracker.reused
                self._explain()
            self._say_reused()
            self._close()
        finally:
            self.closed.set()
            self.tracker.callbacks.drain()
            exiting.open_executors.discard(self)

    def _say_reused(self) -> None:
        if (count := self.tracker.reused) > self._reused_said:
            self._reused_said = count
            say(f"reused {count:,} finished job{'s' * (count > 1)} from {self.run.layout.root}")

    def _explain(self) -> None:
        now = time.monotonic()
        if not self.tracker.busy():
            self._explained_at = now
        if now - max(self.tracker.advanced, self._explained_at) < STALL:
            return
        from pilotage.inspection import reasons
        from pilotage.ledger.reader import Reader

        self._explained_at = now
        # The ledger is read directly, since the jobs may be waiting for a dispatcher.
        with contextlib.suppress(PilotageError, OSError), Reader(self.run.layout) as reader:
            lines = reasons.why(reader.query)
            if (gist := reasons.gist(lines)) != self._explained:
                self._explained = gist
                say("\n  ".join(lines))

    def _close(self) -> None:
        tracker, session = self.tracker, self.tracker.session
        start = asked.start_in(self.run)
        if self._detached and tracker.busy():
            if start:
                start.has_left_jobs = True
            session.close()
            session.ended.wait()
            tracker.abandon(functools.partial(PilotageError, _DETACHED))
            return
        left = session.leave(
            timeout=exiting.LEAVE_TIMEOUT if self._interrupted else _SHUTDOWN_TIMEOUT
        )
        session.ended.wait(1.0)
        left_work = tracker.busy()
        tracker.abandon()
        if start:
            start.was_stopped |= bool(self._interrupted or session.halt)
            start.has_failures |= bool(tracker.ended[FAILED])
        if left is not None and left.warning:
            say(left.warning)
        if not self.run.temporary:
            if self._interrupted and left_work and not session.halt:
                say(f"interrupted. Run the script again, or: {resubmit_command(self.run)}")
        elif not (session.halt and session.halt.exit_code == Tempfail.exit_code):
            if not exiting.is_exiting:
                self._rescue_results()
            # A dispatcher that was not told to leave needs the run to give its allocations back,
            # and then removes it.
            if left is not None or session.halt:
                folders.remove(self.run.layout)

    def _rescue_results(self) -> None:
        """Keep the large results whose futures are still held, without loading them."""
        tracker, futures = self.tracker, list(self.tracker.unloaded)
        if digests := {digest for each in futures for digest in blobs_of(each._packed or b"")}:
            try:
                tracker.store = freeing.Leftovers(tracker.store, digests)
            except OSError:  # $TMPDIR has no room, so memory is the only place left.
                for future in futures:
                    future._load()
