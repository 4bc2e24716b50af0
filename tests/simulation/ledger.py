"""The real ledger on a database in memory. A crash rolls back what was not committed."""

from functools import cache

from pilotage.ledger import database
from pilotage.ledger.keys import KeyIndex
from pilotage.ledger.output import Pack
from pilotage.ledger.store import Ledger
from pilotage.ledger.traces import Traces
from pilotage.rundir.layout import Layout

_LAYOUT = Layout("simulated")


@cache
def _database():
    db = database.open_empty()
    tables = db.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name != 'keyed'")
    return db, [f"DELETE FROM {name}" for (name,) in tables]


def empty_database():
    """The same one each time, emptied: preparing statements anew costs more than a seed."""
    db, deletions = _database()
    db.rollback()
    for deletion in deletions:
        db.execute(deletion)
    return db


class MemoryLedger(Ledger):
    def __init__(self, db, epoch, step, committed):
        """`step` is called around each commit, and may raise. `committed` is told the changes."""
        db.rollback()
        self._layout, self._failure, self._db = _LAYOUT, None, db
        self._keys, self._pack = KeyIndex(db), Pack(db, _LAYOUT, epoch)
        self.traces = Traces(db)
        self._step, self._committed = step, committed
        self._written = []

    def write(self, changes):
        super().write(changes)
        self._written.append(changes)

    def commit(self):
        if self._written:
            self._step("before its commit")
            super().commit()
            written, self._written = self._written, []
            self._committed(written)
            self._step("after its commit")
