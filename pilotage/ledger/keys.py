"""From keys to job ids.

Keys are random, so indexing each as it comes would rewrite a page for every job. They wait in
memory instead, and enter the table sorted and in bulk. After a crash `definitions` has them all.
"""

import sqlite3
from collections.abc import Iterable, Sequence
from operator import attrgetter

from pilotage.ledger.database import insert_many, scalar, select_in
from pilotage.ledger.records import Definition

FLUSH_AT = 50_000  # About 7 MB, and a pause of a tenth of a second.


class KeyIndex:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._keyed = scalar(db, "SELECT job FROM keyed")
        self._recent: dict[bytes, int] = dict(
            db.execute("SELECT key, id FROM definitions WHERE id > ?", (self._keyed,))
        )

    def add(self, definitions: Iterable[Definition]) -> None:
        self._recent.update(map(attrgetter("key", "id"), definitions))
        if len(self._recent) >= FLUSH_AT:
            rows = [(bytearray(key), self._recent[key]) for key in sorted(self._recent)]
            insert_many(self._db, "INSERT OR REPLACE INTO keys VALUES (?, ?)", rows)
            self._keyed = max(self._keyed, max(self._recent.values()))
            self._db.execute("UPDATE keyed SET job = ?", (self._keyed,))
            self._recent = {}

    def find(self, keys: Sequence[bytes]) -> dict[bytes, int]:
        found = {key: self._recent[key] for key in self._recent.keys() & keys}
        if self._keyed:
            rest = [bytearray(key) for key in keys if key not in found]
            found.update(select_in(self._db, "SELECT key, job FROM keys WHERE key IN ({})", rest))
        return found


def look_up(db: sqlite3.Connection, keys: Sequence[bytes]) -> dict[bytes, int]:
    """For a reader, which has no `KeyIndex` and scans the keys that are not in the table yet."""
    found = dict(select_in(db, "SELECT key, job FROM keys WHERE key IN ({})", keys))
    if rest := set(keys) - found.keys():
        tail = db.execute("SELECT key, id FROM definitions WHERE id > (SELECT job FROM keyed)")
        found.update(row for row in tail if row[0] in rest)
    return found
