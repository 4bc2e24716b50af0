"""Jobs on their way to a dispatcher: queued, cut into batches, and kept until accepted."""

import json
import threading
from collections import deque
from collections.abc import Iterator
from typing import Any

from pilotage.wire.frames import MAX_FRAME
from pilotage.wire.messages import Extra, Submit

MAX_JOB = MAX_FRAME * 3 // 4
"""Bytes of one job's payload and extras. Large values are blobs, and do not count."""

_BATCH_JOBS = 1000  # The dispatcher is deaf while it takes a batch in.
_BATCH_BYTES = 2**20
_JOB_OVERHEAD = 1000  # What a job counts for beyond its own bytes, so one bound limits both.
_UNACCEPTED_BYTES = 2**24


class Outbox:
    """Any thread may `put`. The rest is for the session's thread."""

    def __init__(self) -> None:
        self.unaccepted: dict[int, tuple[Submit, list[Any], int]] = {}
        self._queue: deque[tuple[bytes, str, bytes, Extra | None, Any, int]] = deque()
        self._batch = 0
        self._held = 0
        self._closed = False
        self._lock = threading.Lock()
        self._room = threading.Condition(self._lock)

    def put(self, key: bytes, spec: str, payload: bytes, extra: Extra | None, token: Any) -> bool:
        """Wait for room, and queue the job. False if the outbox is closed."""
        size = len(payload) if extra is None else len(payload) + len(json.dumps(extra))
        if size > MAX_JOB:
            raise ValueError(
                f"This job's description takes {size >> 20} MiB, and the limit is "
                f"{MAX_JOB >> 20} MiB. Give it fewer dependencies, or put long text in a file."
            )
        with self._lock:
            while self._held > _UNACCEPTED_BYTES and not self._closed:
                self._room.wait()
            if self._closed:
                return False
            self._held += size + _JOB_OVERHEAD
            self._queue.append((key, spec, payload, extra, token, size))
        return True

    def queued(self) -> int:
        return len(self._queue)

    def cut(self, count: int) -> Iterator[Submit]:
        """The first `count` queued jobs, as new batches."""
        queue = self._queue
        while count:
            rows, size = [], 0
            for _ in range(min(count, _BATCH_JOBS)):
                rows.append(row := queue.popleft())
                size += row[5]
                if size > _BATCH_BYTES:
                    break
            count -= len(rows)
            keys, specs, payloads, extras, tokens, _sizes = map(list, zip(*rows, strict=True))
            self._batch += 1
            batch = Submit(self._batch, keys, specs, payloads, extras)
            self.unaccepted[self._batch] = batch, tokens, size + _JOB_OVERHEAD * len(rows)
            yield batch

    def accept(self, batch: int) -> list[Any] | None:
        """Forget a batch and return its tokens, or None if it was accepted before."""
        if batch not in self.unaccepted:
            return None
        _, tokens, size = self.unaccepted.pop(batch)
        with self._lock:
            self._held -= size
            self._room.notify_all()
        return tokens

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._room.notify_all()
