"""Opening a ledger's SQLite file, and bringing its format up to date."""

import json
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from itertools import chain
from typing import Any
from urllib.parse import quote

from pilotage.base.errors import DataError, SiteError
from pilotage.ledger import named


def _script(name: str) -> str:
    with open(os.path.join(os.path.dirname(__file__), name), encoding="utf-8") as file:
        return file.read()


MIGRATIONS = [_script("format-2.sql")]
"""Scripts that lead from format 1 to 2, 2 to 3, and so on. `schema.sql` is the newest format."""

_VARIABLES = 500  # Old builds of SQLite allow 999 in a statement.
_ROWS = 50

to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def from_json(text: str | None) -> Any:
    return None if text is None else json.loads(text)


def storable(text: str) -> str:
    """SQLite refuses the lone surrogates that stand for a file name's undecodable bytes."""
    return text.encode(errors="backslashreplace").decode()


def path_blob(text: str) -> bytearray:
    return bytearray(os.fsencode(text))  # A name may be in no known encoding.


def newest_format() -> int:
    return len(MIGRATIONS) + 1


def _check_library() -> None:
    """Upserts came in 3.24. Before 3.38, a build has JSON only if it asked for it."""
    with suppress(sqlite3.OperationalError), closing(sqlite3.connect(":memory:")) as db:
        db.execute("SELECT json('1')")
        if sqlite3.sqlite_version_info >= (3, 24):
            return
    raise SiteError(
        f"This Python has SQLite {sqlite3.sqlite_version}, and Pilotage needs 3.24 or later with "
        "its JSON functions. Use another Python, such as one from conda, uv or a module."
    )


def _connect(path: str, options: str) -> sqlite3.Connection:
    _check_library()
    return sqlite3.connect(
        f"file://{quote(os.fsencode(path))}?vfs=unix-none&{options}",
        uri=True,
        isolation_level=None,
        check_same_thread=False,
    )


def open_exclusive(path: str, *, shown: str = "", durable: bool = True) -> sqlite3.Connection:
    """Open a file that no other process writes to, without locks or shared memory."""
    db = _connect(path, "mode=rw")
    try:
        db.execute("PRAGMA locking_mode = EXCLUSIVE")
        version = format_of(db, shown or path)
        db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'OFF'}")
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA temp_store = MEMORY")
        db.execute("PRAGMA secure_delete = OFF")
        db.execute("PRAGMA cache_size = -32768")  # KiB: the keys of a million jobs.
        db.execute(f"PRAGMA journal_size_limit = {2**25}")
        _upgrade(db, version)
    except BaseException:
        db.close()
        raise
    return db


def open_untouched(path: str) -> sqlite3.Connection:
    """Read a file and ignore its WAL. The caller must check afterwards that nothing changed."""
    return _connect(path, "mode=ro&immutable=1")


def open_empty() -> sqlite3.Connection:
    db = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
    _upgrade(db, 0)
    return db


def format_of(db: sqlite3.Connection, path: str) -> int:
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    if version > newest_format():
        raise DataError(
            f"The ledger {path} has format {version}, and this Pilotage reads formats up to "
            f"{newest_format()}. Upgrade Pilotage to use this run."
        )
    return version


def _upgrade(db: sqlite3.Connection, version: int) -> None:
    if version == newest_format():
        return
    script = ";\n".join(MIGRATIONS[version - 1 :]) if version else _script("schema.sql")
    db.create_function("fields_of", 1, named.fields_of)
    db.executescript(f"BEGIN;\n{script};\nPRAGMA user_version = {newest_format()};\nCOMMIT;")


def select_in(db: sqlite3.Connection, sql: str, values: Sequence[Any]) -> Iterator[Any]:
    """The rows of a statement whose `IN ({})` stands for any number of values."""
    for start in range(0, len(values), _VARIABLES):
        part = list(values[start : start + _VARIABLES])
        # Padded to a few sizes, so that the statements stay in the cache.
        size = min(_VARIABLES, 1 << (len(part) - 1).bit_length())
        part += part[-1:] * (size - len(part))
        yield from db.execute(sql.format("?" + ",?" * (size - 1)), part).fetchall()


def insert_many(db: sqlite3.Connection, sql: str, rows: Sequence[Sequence[Any]]) -> None:
    """Like `executemany`, but with many rows to a statement, which saves a seek for each."""
    whole = len(rows) - len(rows) % _ROWS
    if whole:
        parts = (list(chain.from_iterable(rows[n : n + _ROWS])) for n in range(0, whole, _ROWS))
        db.executemany(sql + f",{sql.partition('VALUES')[2]}" * (_ROWS - 1), parts)
    db.executemany(sql, rows[whole:])


def scalar(db: sqlite3.Connection, sql: str, *values: Any) -> int:
    """The one number that a statement selects, or 0 if it selects none."""
    row = db.execute(sql, values).fetchone()
    return (row and row[0]) or 0
