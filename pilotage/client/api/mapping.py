"""The iterators behind `map` and `imap`. Each cancels what is left when it is dropped."""

import queue
import time
from collections import deque
from collections.abc import Iterator
from typing import Any, TypeVar

from pilotage.client.futures.future import Future
from pilotage.client.futures.tracker import Tracker

T = TypeVar("T")

_FILLING = 0.1


def in_order(
    tracker: Tracker, futures: deque[Future[T]], more: Iterator[Future[T]], deadline: float | None
) -> Iterator[T]:
    """The results of `futures`, to which one of `more` is added for each that is taken."""
    try:
        while futures:
            futures[0].result(None if deadline is None else deadline - time.monotonic())
            if (following := next(more, None)) is not None:
                futures.append(following)
            yield futures.popleft().result()
    finally:
        tracker.cancel_soon(futures)


def streamed(
    tracker: Tracker, jobs: Iterator[Future[T]], window: int, ordered: bool
) -> Iterator[T]:
    """Results, with at most `window` jobs submitted and not yet yielded."""
    pending: set[Future[T]] = set()
    order: deque[Future[T]] = deque()
    ready = _Ready()
    try:
        while True:
            patience = time.monotonic() + _FILLING
            while len(pending) < window and (future := next(jobs, None)) is not None:
                pending.add(future)
                if ordered:
                    order.append(future)
                else:
                    future._add_waiter(ready)
                # A slow source must not hold results back until the window is full.
                if time.monotonic() > patience and (order[0].done() if ordered else ready.qsize()):
                    break
            if not pending:
                return
            future = order.popleft() if ordered else ready.get()
            result = future.result()
            pending.remove(future)
            yield result
    finally:
        tracker.cancel_soon(pending)


class _Ready(queue.SimpleQueue[Future[Any]]):
    """A waiter that queues futures as they end."""

    add_result = add_exception = add_cancelled = queue.SimpleQueue.put
