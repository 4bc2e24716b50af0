"""Reading a ledger without its holder's help, and without disturbing one that comes."""

import errno
import os
import sqlite3
import time
from contextlib import ExitStack, closing
from typing import Any, NamedTuple

from pilotage.ledger import copies, database, files, queries
from pilotage.ledger.errors import LedgerError, QueryError, storage_error
from pilotage.rundir import holder
from pilotage.rundir.layout import Layout

_PATIENCE = 10.0
_STALE_TRIES = 5


class _Version(NamedTuple):
    """While this stays the same, every page written to the database file is also in its WAL.

    So a copy of the database, and then of the WAL, is whole even if a holder is committing.
    """

    holder: tuple[int, bool] | None  # Its epoch, and whether it has released.
    path: str | None
    header: bytes | None  # The WAL's, which changes whenever SQLite starts to overwrite it.


class View:
    """A ledger that was closed is read where it lies. Any other is copied, and again if it grew."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._open = ExitStack()
        self._db: sqlite3.Connection | None = None
        self._seen: tuple[_Version, object] | None = None
        self._in_place = False
        self._fresh_until = 0.0

    def query(self, name: str, arguments: dict[str, Any]) -> Any:
        deadline, stale = time.monotonic() + _PATIENCE, 0
        while time.monotonic() < deadline:
            seen = None
            try:
                seen = self._look()
                db = self._connection(seen)
                if db is not None:
                    answer = queries.run(queries.Source(db, self._layout), name, arguments)
                    if not self._in_place or self._look() == seen:
                        return answer
            except QueryError:
                if not (self._in_place and self._may_have_changed(seen)):
                    raise
            except (OSError, sqlite3.Error) as error:
                # NFS says ESTALE of an open file that another host removes, as a holder does with
                # its WAL when it ends.
                is_stale = getattr(error, "errno", None) == errno.ESTALE and stale < _STALE_TRIES
                stale += is_stale
                if not (is_stale or (seen and self._may_have_changed(seen))):
                    self.close()
                    raise storage_error("read the ledger of", self._layout.root, error) from error
            self.close()
        raise LedgerError(
            f"The dispatcher of {self._layout.root} cannot be reached from here, and its ledger "
            "changes too fast to be copied. Try again, or on the dispatcher's host."
        )

    def close(self) -> None:
        self._open.close()
        self._db = self._seen = None

    def _may_have_changed(self, seen: tuple[_Version, object] | None) -> bool:
        try:
            return self._look() != seen
        except OSError:  # If that lasts, the next try reports it.
            return True

    def _look(self) -> tuple[_Version, object]:
        """The ledger's version, and what tells whether anything was added to it."""
        record = holder.read(self._layout)
        who = record and (record.epoch, record.released)
        seal = copies.newest_seal(self._layout)
        if seal is None:
            return _Version(who, None, None), None
        path = copies.path(self._layout, seal.home)
        header, wal = _head(path + copies.WAL)
        return _Version(who, path, header), (wal, _head(path)[1])

    def _connection(self, seen: tuple[_Version, object]) -> sqlite3.Connection | None:
        """None if the ledger moved on while it was being copied."""
        if self._db is not None and (seen == self._seen or time.monotonic() < self._fresh_until):
            return self._db
        self.close()
        began, version = time.monotonic(), seen[0]
        self._in_place, self._fresh_until = False, 0.0
        if version.path is None:
            db: sqlite3.Connection | None = self._keep(database.open_empty())
        elif not os.path.exists(version.path):
            if self._look() == seen:
                raise copies.missing(version.path)
            return None
        elif (db := None if version.header else self._untouched(version.path)) is not None:
            self._in_place = True
        else:
            db = self._copy(version.path, version)
            record = holder.read(self._layout)
            if (took := time.monotonic() - began) > 0.05 and record and not record.ended:
                # Paging through a big, busy ledger must not copy it for every page.
                self._fresh_until = time.monotonic() + 10 * took
        self._db, self._seen = db, seen
        return db

    def _untouched(self, path: str) -> sqlite3.Connection | None:
        db = self._keep(database.open_untouched(path))
        return db if database.format_of(db, path) == database.newest_format() else None

    def _copy(self, path: str, version: _Version) -> sqlite3.Connection | None:
        import tempfile

        try:
            folder = self._open.enter_context(tempfile.TemporaryDirectory(prefix="pilotage-"))
            target = os.path.join(folder, os.path.basename(path))
            copies.copy(path, target)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise LedgerError(
                f"Cannot copy the ledger of {self._layout.root} to read it: {error.strerror}. "
                "Set TMPDIR to a directory that has room."
            ) from error
        if self._look()[0] != version:
            return None
        db = self._keep(database.open_exclusive(target, shown=path, durable=False))
        # The open files outlast their names, so a reader that is killed leaves nothing behind.
        for name in (target, target + copies.WAL):
            files.remove(name)
        return db

    def _keep(self, db: sqlite3.Connection) -> sqlite3.Connection:
        return self._open.enter_context(closing(db))


def _head(path: str) -> tuple[bytes | None, object]:
    # Opened first, since NFS answers a plain `stat` from its cache.
    try:
        with open(path, "rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            return file.read(32), (status.st_size, status.st_mtime_ns)
    except FileNotFoundError:
        return None, None
