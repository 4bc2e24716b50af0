"""What a command prints, kept for its result. A large text goes to disk as it comes."""

import pickle
from typing import Any, Optional

from pilotage.pickling import values
from pilotage.rundir.blobs import BlobStore, BlobWriter

LIMIT = 2**31
"""The most bytes of one stream. It keeps a command that prints for ever from filling the disk."""

_IN_MEMORY = 2**20
_SMALL = 4096


class TooMuchOutput(Exception):
    pass


class _Stream:
    def __init__(self, store: BlobStore) -> None:
        self.data = bytearray()
        self.writer: Optional[BlobWriter] = None
        self._store = store
        self._size = 0

    def add(self, data: bytes) -> None:
        self._size += len(data)
        if self._size > LIMIT:
            raise TooMuchOutput
        self.data += data
        if len(self.data) > _IN_MEMORY:
            self.writer = self.writer or self._store.writer()
            self.writer.write(self.data)
            self.data.clear()

    def __reduce__(self) -> tuple[Any, ...]:
        """It loads as text. A stored stream's bytes come from its blob, as a pickle's buffer."""
        content = pickle.PickleBuffer(self.data) if self.writer else bytes(self.data)
        return str, (content, "utf-8", "replace")


class Capture:
    def __init__(self, store: BlobStore) -> None:
        self._store = store
        self._streams = {1: _Stream(store), 2: _Stream(store)}

    def add(self, stream: int, data: bytes) -> None:
        """Raises `TooMuchOutput` or OSError."""
        self._streams[stream].add(data)

    def result(self, command: str, code: int) -> tuple[bytes, list[str]]:
        """A packed `CompletedProcess`, and the blobs that it refers to. Raises OSError."""
        from subprocess import CompletedProcess

        streams = list(self._streams.values())
        if not any(stream.writer for stream in streams):
            texts = [stream.data.decode(errors="replace") for stream in streams]
            completed = CompletedProcess(command, code, *texts)
            if len(command) + sum(map(len, texts)) < _SMALL:
                return pickle.dumps(completed, 5), []
            return values.pack(completed, self._store)
        blobs = []
        for stream in streams:
            stream.writer = stream.writer or self._store.writer()
            stream.writer.write(stream.data)
            blobs.append(stream.writer.commit())
        return values.pack_around(CompletedProcess(command, code, *streams), blobs), blobs

    def close(self) -> None:
        for stream in self._streams.values():
            if stream.writer:
                stream.writer.close()
