"""The iterators behind `map` and `imap`. Each cancels what is left when it is dropped."""

import time
from collections import deque
from collections.abc import Iterator
from typing import TypeVar

from pilotage.client.futures.future import Future, Waiter
from pilotage.client.futures.tracker import Tracker

T = TypeVar("T")

_FILL_TIME = 0.1  # Seconds for which ready results may wait while more jobs are submitted.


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
    ready = Waiter()
    try:
        while True:
            deadline = time.monotonic() + _FILL_TIME
            while len(pending) < window and (future := next(jobs, None)) is not None:
                pending.add(future)
                if ordered:
                    order.append(future)
                else:
                    future._add_waiter(ready)
                # A slow source must not hold results back until the window is full.
                if time.monotonic() > deadline and (order[0].done() if ordered else ready.qsize()):
                    break
            if not pending:
                return
            future = order.popleft() if ordered else ready.get()
            result = future.result()
            pending.remove(future)
            yield result
    finally:
        tracker.cancel_soon(pending)
