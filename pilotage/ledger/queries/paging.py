"""How a query bounds its work and its answer."""

import sqlite3
from collections.abc import Iterator
from typing import Any, NamedTuple

from pilotage.ledger.database import scalar
from pilotage.ledger.queries.shapes import Page
from pilotage.rundir.layout import Layout

ROWS = 2000
WINDOW = 20_000  # Ids that one call looks at.
_CHARACTERS = 2**21

SHOWN_STATE = "CASE jobs.state WHEN 'leased' THEN 'waiting' ELSE jobs.state END"


class Source(NamedTuple):
    db: sqlite3.Connection
    layout: Layout

    def rows(self, sql: str, **values: Any) -> Iterator[Any]:
        """Each row as a dict, by the names of its columns."""
        cursor = self.db.execute(sql, values)
        try:
            names = [column[0] for column in cursor.description]
            for row in cursor:
                yield dict(zip(names, row, strict=True))
        finally:
            cursor.close()


class Window(NamedTuple):
    """The ids from `low` to `high`, both included."""

    low: int
    high: int
    next: int | None


def window(source: Source, table: str, after: int, backwards: bool, size: int = 0) -> Window:
    """The ids that follow `after` in either direction. Both directions start at 0."""
    last = scalar(source.db, f"SELECT max(rowid) FROM {table}")
    size = size or WINDOW
    if backwards:
        high = min(after - 1, last) if after else last
        return Window(high - size + 1, high, high - size + 1 if high > size else None)
    return Window(after + 1, after + size, after + size if after + size < last else None)


def page(rows: Iterator[Any], limit: int, next: int | None, cursor: str = "id") -> Page[Any]:
    """As many rows as fit. If that is all of them, the reader goes on at `next`."""
    items: list[Any] = []
    limit, room = min(max(limit, 1), ROWS), _CHARACTERS
    for row in rows:
        if len(items) == limit or room <= 0:
            return {"items": items, "next": items[-1][cursor]}
        items.append(row)
        room -= sum([len(value) for value in row.values() if type(value) is str])
    return {"items": items, "next": next}
