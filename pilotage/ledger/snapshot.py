"""Reads back what a new holder needs."""

import json
import sqlite3
from collections.abc import Iterator
from sys import intern

from pilotage.ledger.database import from_json, scalar, select_in
from pilotage.ledger.keys import KeyIndex
from pilotage.ledger.records import (
    DEPENDENCIES,
    AllocationRow,
    JobRow,
    SiteRow,
    Size,
    Snapshot,
    WorkerRow,
)
from pilotage.wire.messages import WorkerHello

_WINDOW = 10_000
_UNFINISHED = "state IN ('waiting', 'leased', 'running')"


def read(db: sqlite3.Connection, keys: KeyIndex) -> Snapshot:
    last_job = scalar(db, "SELECT max(id) FROM jobs")
    has_work = db.execute(f"SELECT 1 FROM jobs WHERE {_UNFINISHED} LIMIT 1").fetchone()
    sites = db.execute("SELECT name, site, active, trouble FROM sites ORDER BY rowid")
    allocations = db.execute(
        "SELECT number, name, site, state, id, cluster, said, expected, nodes, size "
        "FROM allocations "
        "WHERE state != 'ended' OR name IN (SELECT allocation FROM workers WHERE state != 'gone') "
        "ORDER BY number"
    )
    workers = db.execute("SELECT hello, state, said FROM workers WHERE state != 'gone'")
    return Snapshot(
        next_job=last_job + 1,
        next_allocation=scalar(db, "SELECT max(number) FROM allocations") + 1,
        jobs=_unfinished(db, last_job if has_work else 0),
        blockers=_blockers(db, keys) if has_work else {},
        last_of_format_1=int(fact(db, "format 1") or 0),
        plan=from_json(fact(db, "plan")),
        ending=from_json(fact(db, "ending") or None),
        clients=dict(db.execute("SELECT id, batch FROM clients")),
        sites=[SiteRow(name, site, bool(on), trouble, None) for name, site, on, trouble in sites],
        allocations=[
            AllocationRow._make([*row, tuple(json.loads(nodes)), size and Size(**json.loads(size))])
            for *row, nodes, size in allocations
        ],
        workers=[WorkerRow(WorkerHello(**json.loads(hello)), *rest) for hello, *rest in workers],
    )


def fact(db: sqlite3.Connection, name: str) -> str | None:
    row = db.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
    return str(json.loads(row[0])) if row else None


def _unfinished(db: sqlite3.Connection, last_job: int) -> Iterator[JobRow]:
    for after in range(0, last_job, _WINDOW):
        rows = db.execute(
            "SELECT id, spec, state, fence, attempt, worker, tally FROM jobs "
            f"WHERE id > ? AND id <= ? AND {_UNFINISHED} ORDER BY id",
            (after, min(after + _WINDOW, last_job)),
        ).fetchall()
        # Interned, or a million jobs would keep a million copies of their spec's id.
        yield from [
            JobRow(job, intern(spec), intern(state), fence, attempt, worker, from_json(history))
            for job, spec, state, fence, attempt, worker, history in rows
        ]


def _blockers(db: sqlite3.Connection, keys: KeyIndex) -> dict[int, list[int]]:
    blockers = {}
    dependants = db.execute(
        "SELECT id, extra FROM definitions CROSS JOIN jobs USING (id) "
        f"WHERE dependant = 1 AND {_UNFINISHED} ORDER BY id"
    )
    while rows := dependants.fetchmany(1000):
        wanted = {job: dependencies(extra) for job, extra in rows}
        ids = keys.find(list({key for some in wanted.values() for key in some}))
        sql = "SELECT id FROM jobs WHERE id IN ({}) AND state != 'done'"
        undone = {job for (job,) in select_in(db, sql, list(ids.values()))}
        for job, some in wanted.items():
            blockers[job] = [ids[key] for key in some if ids.get(key) in undone]
    return blockers


def dependencies(extra: str | None) -> list[bytes]:
    """The keys that a stored `extra` waits for, each once."""
    fields = json.loads(extra or "{}")
    named = dict.fromkeys(key for kind in DEPENDENCIES for key in fields.get(kind, ()))
    return [bytes.fromhex(key) for key in named]
