"""Runs users' callbacks in order on a thread. If one blocks, a new thread runs the later ones."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

_BLOCKED = 0.05  # When no callback has begun for this long, another thread takes the next.
_IDLE = 1.0  # A thread ends after this long without a callback.

_log = logging.getLogger("concurrent.futures")  # Where the standard executors report the same.


class Callbacks:
    def __init__(self) -> None:
        self._queue: deque[tuple[Sequence[Callable[..., object]], tuple[Any, ...]]] = deque()
        self._lock = threading.Lock()
        self._work = threading.Condition(self._lock)
        self._drained = threading.Condition(self._lock)
        self._threads: set[threading.Thread] = set()
        self._active: threading.Thread | None = None  # The one that takes the next callback.
        self._watching = False
        self._begun = 0
        self._unfinished = 0

    def call(self, functions: Sequence[Callable[..., object]], *arguments: Any) -> None:
        """No new thread overtakes within `functions`, since one future's callbacks run in turn."""
        with self._lock:
            self._queue.append((functions, arguments))
            self._unfinished += 1
            self._work.notify()
            if self._active is None:
                self._add_thread()
            if not self._watching:
                self._watching = True
                threading.Thread(target=self._watch, name="pilotage-watch", daemon=True).start()

    def drain(self) -> None:
        """Wait for all callbacks, unless this is one."""
        with self._lock:
            if threading.current_thread() not in self._threads:
                self._drained.wait_for(lambda: not self._unfinished)

    def _add_thread(self) -> None:
        self._active = threading.Thread(target=self._run, name="pilotage-callback", daemon=True)
        self._threads.add(self._active)
        self._work.notify_all()
        self._active.start()

    def _run(self) -> None:
        me = threading.current_thread()
        while self._run_one(me):
            with self._lock:
                self._unfinished -= 1
                if not self._unfinished:
                    self._drained.notify_all()

    def _run_one(self, me: threading.Thread) -> bool:
        with self._lock:
            if not self._queue and self._active is me:
                self._work.wait(_IDLE)
            if not self._queue and self._active is me:
                self._active = None
            if self._active is not me:
                self._threads.remove(me)
                return False
            functions, arguments = self._queue.popleft()
            self._begun += 1
        for function in functions:
            try:
                function(*arguments)
            except BaseException:
                _log.exception("exception calling callback %r", function)
        return True

    def _watch(self) -> None:
        while True:
            begun = self._begun
            time.sleep(_BLOCKED)
            with self._lock:
                if not self._queue:
                    self._watching = False
                    return
                if self._begun == begun:
                    self._add_thread()
