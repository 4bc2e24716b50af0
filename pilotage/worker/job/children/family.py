"""One attempt's children: submits them, hears of their ends, and lends its cores meanwhile."""

import hashlib
import os
import select
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from pilotage.base import system
from pilotage.base.errors import JobError
from pilotage.rundir.blobs import BlobStore
from pilotage.wire import messages as m
from pilotage.worker.job import pipes
from pilotage.worker.job.children import packing
from pilotage.worker.job.children.future import ChildFuture
from pilotage.worker.job.children.options import FOR_SPEC, updated
from pilotage.worker.job.pipes import Task

_LOOK = 50  # Milliseconds between two looks at whether the parent is idle.
_IDLE_CPU = 0.001  # Seconds. A parent that uses less between two looks is waiting.


class Family:
    def __init__(
        self,
        task: Task,
        changes: Sequence[Any],
        store: BlobStore,
        outgoing: BlobStore,
        tell: Callable[[tuple[Any, ...]], None],
        news: int,
    ) -> None:
        """`tell` sends the agent a notice, and `news` is the pipe on which it answers."""
        self._lease = task.job, task.attempt
        self._origin = f"{task.job} {(task.more or {}).get('version', '')} ".encode()
        self._changes = changes
        self._store, self._outgoing = store, outgoing
        self._tell = tell
        self._news = news
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._futures: dict[bytes, ChildFuture] = {}  # The unfinished ones.
        self._named: dict[bytes, ChildFuture] = {}
        self._seen: Counter[bytes] = Counter()
        self._functions: dict[bytes, int] = {}  # Those that the agent has, with their numbers.
        self._awaited: set[bytes] = set()  # The cores are lent until these have ended.
        self._cancelling: set[bytes] = set()
        self._over = False
        self._wake_reader, self._wake_writer = os.pipe()
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    options = staticmethod(updated)

    def submit(
        self, chosen: dict[str, Any], function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> ChildFuture:
        call = packing.pack(function, args, kwargs, self._changes, self._outgoing)
        extra = m.Extra(blobs=call.blobs) if call.blobs else m.Extra()
        if call.needs:
            extra["needs"] = self._keys_of(call.needs)
        if chosen.get("after"):
            extra["after"] = self._keys_of(chosen["after"])
        fields = {name: value for name, value in chosen.items() if name in FOR_SPEC}
        with self._lock:
            if "key" in chosen:
                extra["name"] = chosen["key"]
                key = self._key(b"named " + chosen["key"].encode())
                if key in self._named:
                    return self._named[key]
            else:
                digest = call.digest + repr((extra.get("needs"), extra.get("after"))).encode()
                self._seen[digest] += 1
                key = self._key(b"%d %s" % (self._seen[digest], digest))
            future = self._futures[key] = ChildFuture(self, key, call.step)
            if "key" in chosen:
                self._named[key] = future
            new = b"" if call.function in self._functions else call.function
            number = self._functions.setdefault(call.function, len(self._functions))
            spec = call.step, number, new, call.function_blobs, fields
            self._notify(pipes.SUBMIT, (key, spec, call.payload, extra or None))
        return future

    def _key(self, text: bytes) -> bytes:
        return hashlib.blake2b(self._origin + text, digest_size=16).digest()

    def _keys_of(self, futures: Sequence[Any]) -> list[str]:
        if any(getattr(future, "_parent", None) is not self for future in futures):
            raise ValueError("A job can pass on only the futures that it made itself.")
        return [future._key.hex() for future in futures]

    def _notify(self, kind: str, content: Any) -> None:
        if self._over:
            raise RuntimeError("The job that would submit or wait for this child has ended.")
        self._tell((kind, self._lease[0], content))

    def lend_until(self, *keys: bytes) -> None:
        with self._lock:
            unfinished = self._futures.keys() & keys
            if unfinished and not unfinished <= self._awaited:
                self._awaited = unfinished
                self._notify(pipes.AWAIT, list(unfinished))

    def ask_to_cancel(self, key: bytes) -> None:
        if threading.current_thread() is self._listener:  # A callback, which would wait for itself.
            self._notify(pipes.CANCEL, key)
            return
        with self._lock:
            if key in self._futures:
                self._cancelling.add(key)
                self._notify(pipes.CANCEL, key)
                self._changed.wait_for(lambda: key not in self._cancelling)

    def finish(self, value: Any) -> Any:
        """The parent's result, once every child has ended."""
        if isinstance(value, ChildFuture):
            value = value.result()
        with self._lock:
            while self._futures:
                if not self._awaited:
                    self.lend_until(*self._futures)
                self._changed.wait()
        return value

    def close(self) -> None:
        with self._lock:
            self._over = True
        os.close(self._wake_writer)
        self._listener.join()
        os.close(self._wake_reader)
        for future in self._futures.values():
            future.set_exception(JobError("The job that submitted this child has ended."))

    def _listen(self) -> None:
        poll = system.poller(select.POLLIN, self._news, self._wake_reader)
        used = time.process_time()
        while True:
            ready = poll.poll(None if self._awaited else _LOOK)
            if self._over:
                return
            if ready:
                lease, rows = pipes.read_frame(self._news)
                for row in rows if lease == self._lease else ():
                    self._on_end(*row)
            before, used = used, time.process_time()
            # It may wait in `as_completed`, on a queue or in an event loop, and none tells us.
            with self._lock:
                if not (ready or self._awaited or self._over) and used - before < _IDLE_CPU:
                    self.lend_until(*self._futures)

    def _on_end(self, key: bytes, state: str, packed: bytes, detail: Any) -> None:
        future = self._futures.get(key) if state != m.NOT_CANCELLED else None
        if future is not None:
            future._end(state, packed, detail or m.Detail(), self._store)
        with self._lock:
            if future is not None:
                del self._futures[key]
                self._awaited.discard(key)
            self._cancelling.discard(key)
            self._changed.notify_all()
