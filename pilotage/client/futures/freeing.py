"""Removes the stored results that nobody can ask for any more.

A job's future holds the futures of its arguments until it has succeeded. So once a future is gone,
its readers are done too. Such a result's blob starts with its job's id, so nothing else shares it.
"""

import contextlib
import io
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable
from typing import Any, BinaryIO

from pilotage.rundir.blobs import BlobStore

_held: dict[str, "weakref.finalize[..., Any]"] = {}  # By the blob's path.

os.register_at_fork(after_in_child=_held.clear)


def when_dropped(future: object, path: str) -> None:
    keep(path)
    _held[path] = finalizer = weakref.finalize(future, _free, path)
    finalizer.atexit = False  # That would come before the script's jobs have ended.


def keep(path: str) -> None:
    if finalizer := _held.pop(path, None):
        finalizer.detach()


def free_all() -> None:
    """Call this as the script exits, once its jobs have ended."""
    for path in list(_held):
        _free(path)


def _free(path: str) -> None:
    if _held.pop(path, None):
        with contextlib.suppress(OSError):
            os.unlink(path)


class Leftovers(BlobStore):
    """Copies of some blobs of a temporary run, in one nameless file that goes with this object."""

    def __init__(self, store: BlobStore, digests: Iterable[str]) -> None:
        super().__init__(store.folder)
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close).atexit = False
        self._places: dict[str, tuple[int, int]] = {}
        for digest in digests:
            with store.open(digest) as blob:
                start = self._file.tell()
                shutil.copyfileobj(blob, self._file)
                self._places[digest] = start, self._file.tell()
        self._file.flush()

    def size(self, digest: str) -> int:
        start, end = self._places[digest]
        return end - start

    def open(self, digest: str) -> BinaryIO:
        return io.BufferedReader(_Part(self._file.fileno(), *self._places[digest]))


class _Part(io.RawIOBase):
    def __init__(self, descriptor: int, start: int, end: int) -> None:
        self._descriptor, self._position, self._end = descriptor, start, end

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        room = memoryview(buffer)[: self._end - self._position]
        self._position += (count := os.preadv(self._descriptor, [room], self._position))
        return count
