"""The agent's one place of waiting, and its way to have blocking work done elsewhere."""

import os
import selectors
import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, Union

from pilotage.base import system

T = TypeVar("T")


class Events:
    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._masks: dict[int, int] = {}
        self._posted: deque[Callable[[], None]] = deque()
        self._wakeful, self._waker = os.pipe()
        os.set_blocking(self._wakeful, False)
        self.watch(self._wakeful, self._run_posted)

    def watch(
        self, descriptor: int, react: Callable[[], Any], read: bool = True, write: bool = False
    ) -> None:
        mask = selectors.EVENT_READ * read | selectors.EVENT_WRITE * write
        if self._masks.get(descriptor, 0) == mask:
            return
        self.forget(descriptor)
        if mask:
            self._selector.register(descriptor, mask, react)
            self._masks[descriptor] = mask

    def forget(self, *descriptors: int) -> None:
        for descriptor in descriptors:
            if self._masks.pop(descriptor, 0):
                self._selector.unregister(descriptor)

    def wait(self, timeout: float) -> list[Callable[[], Any]]:
        """The reactions that are due. Each must bear being called with nothing to do."""
        return [key.data for key, _ in self._selector.select(max(0.0, timeout))]

    def offload(self, work: Callable[[], T], then: Callable[[Union[T, Exception]], None]) -> None:
        """Do the work in a thread, and give its value or its exception to `then` in the loop."""

        def run() -> None:
            result: Union[T, Exception]
            try:
                result = work()
            except Exception as error:
                result = error
            self._posted.append(partial(then, result))
            os.write(self._waker, b".")

        threading.Thread(target=run, daemon=True).start()

    def _run_posted(self) -> None:
        system.read_ready(self._wakeful)
        while self._posted:
            self._posted.popleft()()
