"""What jobs printed: one append-only pack for each epoch, indexed in the ledger."""

import os
import sqlite3
from contextlib import suppress

from pilotage.base.errors import DataError
from pilotage.base.syncing import sync
from pilotage.ledger import files
from pilotage.rundir import holder
from pilotage.rundir.layout import Layout
from pilotage.wire.messages import Output

_INLINE = 128  # A line or two costs the ledger little, and saves the commit a second sync.

# The pieces of one stream that may reach an offset or lie beyond it.
_PIECES = """
    SELECT start, size, epoch, position, data FROM output
    WHERE job = ?1 AND attempt = ?2 AND stream = ?3 AND start >= coalesce((
        SELECT max(start) FROM output WHERE job = ?1 AND attempt = ?2 AND stream = ?3
        AND start <= ?4), 0)
    ORDER BY start LIMIT 10000"""


def pack_path(layout: Layout, epoch: int) -> str:
    return os.path.join(holder.folder(layout, epoch), "output")


class Pack:
    def __init__(self, db: sqlite3.Connection, layout: Layout, epoch: int) -> None:
        self._db = db
        self._epoch = epoch
        self._path = pack_path(layout, epoch)
        self._descriptor: int | None = None
        self._size = self._synced = 0

    def add(self, output: Output) -> None:
        """Store the parts that are not stored yet."""
        job, attempt, stream, offset, data = output
        end = offset + len(data)
        known = self._db.execute(_PIECES, (job, attempt, stream, offset)).fetchall()
        cursor = offset
        for start, size, *_ in [*known, (end, 0)]:
            if cursor < min(start, end):
                part = data[cursor - offset : start - offset]
                self._db.execute(
                    "INSERT INTO output VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                    (job, attempt, stream, cursor, len(part), *self._place(part)),
                )
            cursor = max(cursor, start + size)

    def _place(self, data: bytes) -> tuple[int | None, int | None, bytes | None]:
        if len(data) <= _INLINE:
            return None, None, data
        if self._descriptor is None:
            self._descriptor = files.open_private(self._path, os.O_WRONLY | os.O_CREAT)
            self._size = self._synced = os.fstat(self._descriptor).st_size
            sync(os.path.dirname(self._path))
        position = self._size
        while written := os.pwrite(self._descriptor, data[self._size - position :], self._size):
            self._size += written
        return self._epoch, position, None

    def sync(self) -> None:
        """Before a commit, so that the index never points at what a crash has lost."""
        if self._descriptor is not None and self._synced < self._size:
            files.sync_data(self._descriptor)
            self._synced = self._size

    def close(self) -> None:
        if self._descriptor is not None:
            with suppress(OSError):
                os.close(self._descriptor)
            self._descriptor = None


def read(
    db: sqlite3.Connection, layout: Layout, stream: tuple[int, int, int], offset: int, limit: int
) -> tuple[bytes, int]:
    """Up to `limit` bytes of a (job, attempt, stream), and where to go on. Gaps are skipped."""
    found = bytearray()
    for start, size, epoch, position, data in db.execute(_PIECES, (*stream, offset)).fetchall():
        skip = max(0, offset - start)
        count = min(size - skip, limit - len(found))
        if count <= 0:
            continue
        if data is None:
            found += _read_piece(pack_path(layout, epoch), count, position + skip)
        else:
            found += data[skip : skip + count]
        offset = start + skip + count
    return bytes(found), offset


def _read_piece(path: str, count: int, position: int) -> bytes:
    what = "is missing"
    with suppress(FileNotFoundError), open(path, "rb", buffering=0) as pack:
        data, what = os.pread(pack.fileno(), count, position), "was emptied or cut short"
        if len(data) == count:
            return data
    raise DataError(f"The run is damaged: {path}, which held what jobs printed, {what}.")
