"""Downloads and uploads as blocking calls, for threads that attempt through the worker's loop."""

import contextlib
import hashlib
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator
from typing import BinaryIO, Optional, TypeVar

from pilotage.rundir.blobs import CHUNK
from pilotage.wire.messages import Chunk, Fetch, Manifest, Message, Stage, Upload, Uploaded
from pilotage.worker.staging.cache import Cache, try_lock

_WINDOW = 4 * CHUNK  # Unanswered bytes of one transfer, which is also what it holds in memory.
_SILENCE = 120.0  # After this long with no answer, ask again.
_STALLED = 15.0  # After this long without progress, stop waiting for another worker's download.

T = TypeVar("T")


class Abandoned(Exception):
    """The lease is gone, so the transfer is not wanted."""


class Unavailable(Exception):
    """The dispatcher has no such content, or cannot store it."""


class _Restart(Exception):
    """Questions or answers may have been lost."""


class Router:
    """Takes the dispatcher's answers from the loop to the transfers that wait for them."""

    def __init__(self, send: Callable[[Message], None]) -> None:
        self.send = send
        self.waiting: dict[Transfer, object] = {}

    def route(self, message: Message) -> None:
        name = message[:2] if isinstance(message, Manifest) else message[:1]  # A lease or a digest.
        for transfer, wanted in self.waiting.copy().items():
            if wanted == (type(message), *name):
                transfer.inbox.put(message)

    def restart(self) -> None:
        for transfer in self.waiting.copy():
            transfer.inbox.put(None)


class Transfer:
    """The transfers of one lease, one at a time. Each resumes by itself after a reconnection."""

    def __init__(self, router: Router, cache: Cache) -> None:
        self.inbox: queue.SimpleQueue[Optional[Message]] = queue.SimpleQueue()
        self._router = router
        self._cache = cache
        self._abandoned = threading.Event()

    def abandon(self) -> None:
        self._abandoned.set()
        self.inbox.put(None)

    def pause(self, seconds: float = 0.0) -> None:
        """Sleep, but raise `Abandoned` as soon as the lease is gone."""
        if self._abandoned.wait(seconds):
            raise Abandoned

    def manifest(self, job: int, fence: int) -> Manifest:
        def ask() -> Manifest:
            self._router.send(Stage(job, fence))
            return self._answer(Manifest)

        return self._exchange((Manifest, job, fence), ask)

    def fetch(self, digest: str) -> None:
        """Pin this content in the cache, downloading it unless the node has it or is getting it."""
        part = self._cache.shared.path(digest) + ".part"
        progress, since = -1, time.monotonic()
        while not self._cache.pin(digest):
            os.makedirs(os.path.dirname(part), exist_ok=True)
            with open(part, "a+b") as file:
                try:
                    mine = try_lock(file.fileno())
                except OSError:
                    break
                if mine and _is_at(file, part):
                    if self._cache.pin(digest):
                        os.unlink(part)
                    else:
                        self._download(digest, file, part)
                    return
                size = os.fstat(file.fileno()).st_size
            if size != progress:
                progress, since = size, time.monotonic()
            elif time.monotonic() - since > _STALLED:
                break
            self.pause(0.02)
        else:
            return
        part = os.path.join(self._cache.folder, f"{os.urandom(8).hex()}.part")
        try:
            with open(part, "a+b") as file:
                self._download(digest, file, part)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(part)

    def _download(self, digest: str, file: BinaryIO, part: str) -> None:
        hashed = hashlib.sha256()
        file.seek(0)
        while data := file.read(CHUNK):  # Left by an earlier try.
            hashed.update(data)

        def receive() -> None:
            held = file.tell()
            asked, size = held, None
            early: dict[int, bytes] = {}
            while size is None or held < size:
                # The first answer brings the size, so a small file costs one question.
                while asked < (held + 1 if size is None else min(size, held + _WINDOW)):
                    self._router.send(Fetch(digest, asked))
                    asked += CHUNK
                chunk = self._answer(Chunk)
                if chunk.size < 0 or (not chunk.data and chunk.offset < chunk.size):
                    raise Unavailable(digest)
                if size is None and chunk.size > CHUNK:
                    self._cache.make_room(chunk.size - held)
                size = chunk.size
                if held <= chunk.offset < asked and chunk.data:
                    early[chunk.offset] = chunk.data
                while held in early:
                    data = early.pop(held)
                    file.write(data)
                    hashed.update(data)
                    held += len(data)

        try:
            self._exchange((Chunk, digest), receive)
            file.flush()
        except (OSError, Abandoned):
            os.unlink(part)
            raise
        if hashed.hexdigest() != digest:
            os.unlink(part)
            raise Unavailable(digest)
        self._cache.add(digest, part)

    def upload(self, name: str, path: str) -> None:
        """Returns once the dispatcher has the file safely on disk."""

        def send() -> None:
            # An empty chunk asks how much is held, so that nothing large is sent twice.
            first = os.pread(file.fileno(), size, 0) if size <= CHUNK // 16 else b""
            self._router.send(Upload(name, 0, size, first))
            sent = held = 0
            while True:
                answer = self._answer(Uploaded)
                if answer.offset < 0:
                    raise Unavailable(name)
                held = max(held, answer.offset)
                if held >= size:
                    return
                sent = max(sent, held)
                while sent < min(size, held + _WINDOW):
                    data = os.pread(file.fileno(), min(CHUNK, size - sent), sent)
                    if not data:
                        raise Unavailable(name)
                    self._router.send(Upload(name, sent, size, data))
                    sent += len(data)

        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            self._exchange((Uploaded, name), send)

    def _exchange(self, topic: object, attempt: Callable[[], T]) -> T:
        try:
            while True:
                self.inbox = queue.SimpleQueue()
                self._router.waiting[self] = topic
                self.pause()
                with contextlib.suppress(_Restart):
                    return attempt()
        finally:
            del self._router.waiting[self]

    def _answer(self, kind: type[T]) -> T:
        try:
            message = self.inbox.get(timeout=_SILENCE)
        except queue.Empty:
            raise _Restart from None
        if not isinstance(message, kind):
            raise _Restart
        return message


def uploads(name: str, path: str) -> Iterator[Upload]:
    """A whole file, for a spool, where nobody answers."""
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        for offset in range(0, max(size, 1), CHUNK):
            yield Upload(name, offset, size, file.read(min(CHUNK, size - offset)))


def _is_at(file: BinaryIO, path: str) -> bool:
    """The last holder of the lock may have moved the file since it was opened."""
    try:
        return os.path.samestat(os.fstat(file.fileno()), os.stat(path))
    except FileNotFoundError:
        return False
