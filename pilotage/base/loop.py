"""The event loop of the dispatcher and of the agent: one thread that waits on descriptors.

It is not asyncio, whose TLS layer costs a quarter of a megabyte for each connection.
"""

import contextlib
import selectors
import socket
import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TypeVar, Union

from pilotage.base.threads import Threads

_T = TypeVar("_T")
_FILE_THREADS = 4


class Loop:
    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._calls: deque[Callable[[], None]] = deque()
        self._wake_reader, self._wake_writer = socket.socketpair()
        self._wake_writer.setblocking(False)
        self._file_threads = Threads(_FILE_THREADS)
        self.watch(self._wake_reader.fileno(), self._run_calls)

    def watch(
        self,
        descriptor: int,
        ready: Callable[[], None],
        *,
        reading: bool = True,
        writing: bool = False,
    ) -> None:
        events = selectors.EVENT_READ * reading | selectors.EVENT_WRITE * writing
        try:
            self._selector.modify(descriptor, events, ready)
        except KeyError:
            self._selector.register(descriptor, events, ready)

    def unwatch(self, *descriptors: int) -> None:
        for descriptor in descriptors:
            with contextlib.suppress(KeyError, ValueError):
                self._selector.unregister(descriptor)

    def wait(self, timeout: float) -> list[Callable[[], None]]:
        """The callbacks that are ready. One may find that an earlier one has done its work."""
        return [key.data for key, _ in self._selector.select(timeout)]

    def call_soon(self, call: Callable[[], None]) -> None:
        """Have the loop make a call. This is safe from any thread or signal handler."""
        self._calls.append(call)
        with contextlib.suppress(OSError):
            self._wake_writer.send(b".")

    def _run_calls(self) -> None:
        self._wake_reader.recv(4096)
        while self._calls:
            self._calls.popleft()()

    def _finish(self, work: Callable[[], _T], then: Callable[[_T], None]) -> None:
        try:
            self.call_soon(partial(then, work()))
        except BaseException as error:  # A bug. A crashed process is replaced; a hung one is not.
            self.call_soon(partial(_reraise, error))

    def in_thread(self, work: Callable[[], _T], then: Callable[[_T], None]) -> None:
        """Run `work` in a thread of its own, and then give its value to `then` on the loop."""
        threading.Thread(target=self._finish, args=(work, then), daemon=True).start()

    def try_in_thread(
        self, work: Callable[[], _T], then: Callable[[Union[_T, Exception]], None]
    ) -> None:
        """Like `in_thread`, but an exception is given to `then` in place of the value."""
        self.in_thread(partial(_value_or_error, work), then)

    def in_background(self, work: Callable[[], _T], then: Callable[[_T], None]) -> None:
        """Like `in_thread`, for file work. There can be much of it, so a few threads share it."""
        self._file_threads.run(partial(self._finish, work, then))


def _value_or_error(work: Callable[[], _T]) -> Union[_T, Exception]:
    try:
        return work()
    except Exception as error:
        return error


def _reraise(error: BaseException) -> None:
    raise error
