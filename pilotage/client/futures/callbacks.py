"""Runs users' callbacks in order, away from the session. One that blocks is overtaken."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

_PATIENCE = 0.05  # When no callback has begun for this long, another thread takes the next.
_LINGER = 1.0

_log = logging.getLogger("concurrent.futures")  # Where the standard executors report the same.


class Callbacks:
    def __init__(self) -> None:
        self._queue: deque[tuple[Callable[..., object], tuple[Any, ...]]] = deque()
        self._lock = threading.Lock()
        self._work = threading.Condition(self._lock)
        self._drained = threading.Condition(self._lock)
        self._threads: set[threading.Thread] = set()
        self._leader: threading.Thread | None = None  # The one that takes the next callback.
        self._watching = False
        self._begun = 0
        self._unfinished = 0

    def call(self, function: Callable[..., object], *arguments: Any) -> None:
        with self._lock:
            self._queue.append((function, arguments))
            self._unfinished += 1
            self._work.notify()
            if self._leader is None:
                self._add_thread()
            if not self._watching:
                self._watching = True
                threading.Thread(target=self._watch, name="pilotage-watch", daemon=True).start()

    def call_each(self, functions: Sequence[Callable[[Any], object]], argument: Any) -> None:
        """In turn, as `concurrent.futures` promises for the callbacks of one future."""
        self.call(_call_each, functions, argument)

    def drain(self) -> None:
        """Wait for all callbacks, unless this is one."""
        with self._lock:
            if threading.current_thread() not in self._threads:
                self._drained.wait_for(lambda: not self._unfinished)

    def _add_thread(self) -> None:
        self._leader = threading.Thread(target=self._run, name="pilotage-callback", daemon=True)
        self._threads.add(self._leader)
        self._work.notify_all()
        self._leader.start()

    def _run(self) -> None:
        me = threading.current_thread()
        while self._run_one(me):
            with self._lock:
                self._unfinished -= 1
                if not self._unfinished:
                    self._drained.notify_all()

    def _run_one(self, me: threading.Thread) -> bool:
        with self._lock:
            if not self._queue and self._leader is me:
                self._work.wait(_LINGER)
            if not self._queue and self._leader is me:
                self._leader = None
            if self._leader is not me:
                self._threads.remove(me)
                return False
            function, arguments = self._queue.popleft()
            self._begun += 1
        _guarded(function, *arguments)
        return True

    def _watch(self) -> None:
        while True:
            begun = self._begun
            time.sleep(_PATIENCE)
            with self._lock:
                if not self._queue:
                    self._watching = False
                    return
                if self._begun == begun:
                    self._add_thread()


def _call_each(functions: Sequence[Callable[[Any], object]], argument: Any) -> None:
    for function in functions:
        _guarded(function, argument)


def _guarded(function: Callable[..., object], *arguments: Any) -> None:
    try:
        function(*arguments)
    except BaseException:
        _log.exception("exception calling callback %r", function)
