"""The ledger, as its holder uses it."""

import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from pilotage.ledger import database, named, snapshot, writes
from pilotage.ledger.database import from_json, select_in
from pilotage.ledger.errors import LedgerError, storage_error, write_error
from pilotage.ledger.keys import KeyIndex
from pilotage.ledger.output import Pack
from pilotage.ledger.records import Changes, Outcome, Recorded, Snapshot
from pilotage.ledger.traces import Traces
from pilotage.rundir.layout import Layout
from pilotage.wire.messages import Context, Extra, Output, Spec

__all__ = ["Ledger", "LedgerError"]

_RECORDED = (
    "SELECT id, spec, state, fence, attempt, worker, tally, extra "
    "FROM jobs CROSS JOIN definitions USING (id)"
)


class Ledger:
    """For one thread at a time. After a failed write it takes no more: open it anew."""

    def __init__(self, layout: Layout, path: str, epoch: int) -> None:
        self._layout = layout
        self._failure: LedgerError | None = None
        try:
            self._db = database.open_exclusive(path)
            self._keys = KeyIndex(self._db)
        except sqlite3.Error as error:
            raise storage_error("open the ledger", path, error) from error
        self._pack = Pack(self._db, layout, epoch)
        self.traces = Traces(self._db)

    def write(self, changes: Changes) -> None:
        """Visible to reads at once, and durable after `commit`."""
        if changes:
            with self.writing():
                writes.apply(self._db, changes, time.time_ns() // 1000)
                self._keys.add(changes.definitions)

    def add_output(self, output: Output) -> None:
        with self.writing():
            self._pack.add(output)

    def commit(self) -> None:
        if self._failure or self._db.in_transaction:
            with self.writing():
                self._pack.sync()
                self._db.execute("COMMIT")

    def close(self) -> None:
        """What is not committed is dropped."""
        self._pack.close()
        self._db.close()

    @contextmanager
    def writing(self) -> Iterator[None]:
        # The core believes that the lost changes were made, so none may be built on them.
        if self._failure:
            raise self._failure
        try:
            if not self._db.in_transaction:
                self._db.execute("BEGIN")
            yield
        except Exception as error:
            self._failure = write_error("write to the ledger of", self._layout.root, error)
            with suppress(sqlite3.Error):
                self._db.rollback()
            if isinstance(error, OSError | sqlite3.DatabaseError):
                raise self._failure from error
            raise

    def snapshot(self) -> Snapshot:
        try:
            return snapshot.read(self._db, self._keys)
        except sqlite3.Error as error:
            raise storage_error("read the ledger of", self._layout.root, error) from error

    def by_keys(self, keys: Iterable[bytes]) -> dict[bytes, Recorded]:
        ids = self._keys.find(list(keys))
        rows = select_in(
            self._db,
            f"{_RECORDED.replace('extra', 'extra, key')} WHERE id IN ({{}})",
            list(set(ids.values())),
        )
        # A job that was given another key is no longer found by its earlier one.
        return {row[-1]: _recorded(row[:-1]) for row in rows if row[-1] in ids}

    def ids(self, keys: list[bytes]) -> dict[bytes, int]:
        return self._keys.find(keys)

    def fact(self, name: str) -> str | None:
        return snapshot.fact(self._db, name)

    def last_outcome(self) -> int:
        return database.scalar(self._db, "SELECT max(id) FROM outcomes")

    def stored(self, ids: list[int]) -> set[int]:
        """Those of the jobs that have a result in blobs."""
        sql = """SELECT job FROM outcomes INDEXED BY stored
            WHERE job IN ({}) AND instr(detail, '"blobs"')"""
        return {job for (job,) in select_in(self._db, sql, ids)}

    def unfinished_writers(self) -> list[tuple[int, list[str]]]:
        """The jobs of scripts that have outputs and might yet run, each with those."""
        rows = self._db.execute(
            "SELECT jobs.id, json_extract(extra, '$.outputs') AS outputs FROM jobs "
            "CROSS JOIN definitions USING (id) CROSS JOIN specs ON specs.id = spec "
            "WHERE state NOT IN ('done', 'dropped') AND outputs NOT NULL AND NOT planned"
        )
        return [(job, from_json(outputs)) for job, outputs in rows]

    def succeeded_after(self, others: list[int], job: int) -> bool:
        """Whether one of the others has succeeded since the job last did."""
        sql = (
            "SELECT max(id) FROM outcomes WHERE job IN ({}) AND verdict = 'done' AND worker "
            "NOT NULL"
        )
        theirs, own = (
            [n or 0 for (n,) in select_in(self._db, sql, ids)] for ids in (others, [job])
        )
        return max(theirs, default=0) > own[0]

    def contexts(self) -> list[Context]:
        return [
            named.load(Context, text) for (text,) in self._db.execute("SELECT fields FROM contexts")
        ]

    def by_ids(self, ids: Iterable[int]) -> dict[int, Recorded]:
        rows = select_in(self._db, _RECORDED + " WHERE id IN ({})", list(ids))
        return {row[0]: _recorded(row) for row in rows}

    def unsuccessful(self) -> list[Recorded]:
        """Failed jobs, and those cancelled because of a dependency, by id."""
        rows = self._db.execute(
            f"{_RECORDED} WHERE state = 'failed' OR state = 'cancelled' AND 'dependency' = ("
            "SELECT json_extract(detail, '$.cause') FROM outcomes WHERE job = jobs.id "
            "ORDER BY outcomes.id DESC LIMIT 1) ORDER BY id"
        )
        return list(map(_recorded, rows))

    def payloads(self, ids: Iterable[int]) -> list[tuple[bytes, Extra | None]]:
        """In the order asked."""
        ids = list(ids)
        sql = "SELECT id, payload, extra FROM definitions WHERE id IN ({})"
        found = {
            job: (payload, extra and from_json(extra))
            for job, payload, extra in select_in(self._db, sql, ids)
        }
        return [found[job] for job in ids]

    def successes(self, ids: list[int]) -> dict[int, Outcome]:
        return {outcome.job: outcome for outcome in self.outcomes(ids, "AND verdict = 'done'")}

    def last_attempt(self, job: int) -> Outcome | None:
        return next(iter(self.outcomes([job], "AND worker NOT NULL")), None)

    def outcomes(self, ids: Iterable[int], condition: str = "") -> list[Outcome]:
        """The last outcome of each job that has one, in the order asked."""
        ids = list(ids)
        sql = (
            "SELECT job, attempt, worker, verdict, start, duration, peak, detail, result "
            "FROM outcomes WHERE id IN "
            f"(SELECT max(id) FROM outcomes WHERE job IN ({{}}) {condition} GROUP BY job)"
        )
        rows = select_in(self._db, sql, ids)
        found = {
            job: Outcome(job, attempt, by, verdict, at, took, peak, from_json(detail), result)
            for job, attempt, by, verdict, at, took, peak, detail, result in rows
        }
        return [found[job] for job in ids if job in found]

    def spec(self, id: str) -> Spec | None:
        row = self._db.execute("SELECT fields FROM specs WHERE id = ?", (id,)).fetchone()
        return named.load(Spec, row[0]) if row else None

    def context(self, id: str) -> Context | None:
        row = self._db.execute("SELECT fields FROM contexts WHERE id = ?", (id,)).fetchone()
        return named.load(Context, row[0]) if row else None

    def query(self, name: str, arguments: dict[str, Any]) -> Any:
        """Run one of `ledger.queries`. Whatever goes wrong is a `PilotageError`."""
        from pilotage.ledger import queries

        try:
            return queries.run(queries.Source(self._db, self._layout), name, arguments)
        except (sqlite3.Error, OSError) as error:
            raise storage_error("read the ledger of", self._layout.root, error) from error


def _recorded(row: Any) -> Recorded:
    job, spec, state, fence, attempt, worker, history, extra = row
    return Recorded(job, spec, state, fence, attempt, worker, from_json(history), from_json(extra))
