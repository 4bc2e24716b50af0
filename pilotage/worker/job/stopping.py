"""Raises an exception inside a call that its submitter has stopped."""

import contextlib
import signal
import threading
from collections.abc import Iterator

STOP_SIGNAL = signal.SIGURG  # Programs hardly use it, and by default it is ignored.


class Stopped(BaseException):
    """`Future.stop` was called. Like KeyboardInterrupt, it passes `except Exception`."""


class Stopper:
    def __init__(self, wanted: memoryview) -> None:
        """The agent writes the job's id in the cell `wanted`, so a late signal harms no other."""
        self._wanted = wanted
        self.job = 0  # The job whose own code is running, or 0 while ours is.
        signal.signal(STOP_SIGNAL, self.check)

    def check(self, *_: object) -> None:
        if self.job and self._wanted[0] == self.job:
            self._wanted[0] = 0  # Only once, so that the job can clean up in peace.
            raise Stopped

    @contextlib.contextmanager
    def deferred(self) -> Iterator[None]:
        """For a message to the agent, which must not be cut off half way."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        job, self.job = self.job, 0
        try:
            yield
        finally:
            self.job = job
        self.check()
