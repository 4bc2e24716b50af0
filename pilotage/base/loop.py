"""One thread that waits on sockets, and takes back the results of blocking work."""

import contextlib
import selectors
import socket
import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TypeVar

_T = TypeVar("_T")
_FILE_THREADS = 4


class Loop:
    """Not asyncio, whose TLS layer costs a quarter of a megabyte for each connection."""

    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._calls: deque[Callable[[], None]] = deque()
        self._bell, self._button = socket.socketpair()
        self._button.setblocking(False)
        self._chores: deque[Callable[[], None]] = deque()
        self._chore_lock = threading.Lock()
        self._chore_threads = 0
        self.watch(self._bell.fileno(), self._answer_bell)

    def watch(self, descriptor: int, ready: Callable[[], None], *, writing: bool = False) -> None:
        events = selectors.EVENT_READ | (selectors.EVENT_WRITE if writing else 0)
        try:
            self._selector.modify(descriptor, events, ready)
        except KeyError:
            self._selector.register(descriptor, events, ready)

    def unwatch(self, descriptor: int) -> None:
        with contextlib.suppress(KeyError, ValueError):
            self._selector.unregister(descriptor)

    def wait(self, timeout: float) -> list[Callable[[], None]]:
        """What is ready to be called, after at most this long."""
        return [key.data for key, _ in self._selector.select(timeout)]

    def call_soon(self, call: Callable[[], None]) -> None:
        """From any thread or signal handler."""
        self._calls.append(call)
        with contextlib.suppress(OSError):
            self._button.send(b".")

    def _answer_bell(self) -> None:
        self._bell.recv(4096)
        while self._calls:
            self._calls.popleft()()

    def _finish(self, work: Callable[[], _T], then: Callable[[_T], None]) -> None:
        try:
            self.call_soon(partial(then, work()))
        except BaseException as error:  # A bug. Better to crash and be succeeded than to hang.
            self.call_soon(partial(_reraise, error))

    def in_thread(self, work: Callable[[], _T], then: Callable[[_T], None]) -> None:
        """Run `work` in a thread of its own, and `then` on the loop."""
        threading.Thread(target=self._finish, args=(work, then), daemon=True).start()

    def in_background(self, work: Callable[[], _T], then: Callable[[_T], None]) -> None:
        """The same for file work, of which there can be a great deal: a few threads share it."""
        with self._chore_lock:
            self._chores.append(partial(self._finish, work, then))
            if self._chore_threads >= _FILE_THREADS:
                return
            self._chore_threads += 1
        threading.Thread(target=self._do_chores, daemon=True).start()

    def _do_chores(self) -> None:
        while True:
            with self._chore_lock:
                if not self._chores:
                    self._chore_threads -= 1
                    return
                chore = self._chores.popleft()
            chore()


def _reraise(error: BaseException) -> None:
    raise error
