"""Threads for slow file work."""

import queue
import threading
from collections.abc import Callable
from typing import Optional


class Threads:
    """A pool that, unlike `ThreadPoolExecutor`, cannot hold up the exit on a hung disk."""

    def __init__(self, size: int) -> None:
        self._unstarted = size
        self._tasks: queue.SimpleQueue[Optional[Callable[[], None]]] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []

    def run(self, task: Callable[[], None]) -> None:
        self._tasks.put(task)
        if self._unstarted:
            self._unstarted -= 1
            self._threads.append(threading.Thread(target=self._serve, daemon=True))
            self._threads[-1].start()

    def _serve(self) -> None:
        for task in iter(self._tasks.get, None):
            task()

    def close(self) -> None:
        for _ in self._threads:
            self._tasks.put(None)
        for thread in self._threads:
            thread.join(0.5)
