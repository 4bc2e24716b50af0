"""Turns `Changes` into rows.

The `sqlite3` module searches for an adapter whenever it binds None or bytes, which costs more than
storing the row. So rows written for every job bind a bytearray, and '' for NULL.
"""

import sqlite3
from collections.abc import Iterable
from itertools import groupby
from operator import attrgetter

from msgspec.structs import astuple

from pilotage.ledger import named
from pilotage.ledger.database import insert_many, storable, to_json
from pilotage.ledger.records import DEPENDENCIES, Changes, Definition, JobRow, Outcome
from pilotage.wire.messages import DROPPED, GROUP

_JOB = "?, ?, ?, ?, nullif(?, ''), nullif(?, ''), ?"
_ALL_BUT_ID = attrgetter("spec", "state", "fence", "attempt", "worker", "history")
_BULK = 16


def apply(db: sqlite3.Connection, changes: Changes, now: int) -> None:
    if changes.definitions:
        _define(db, changes.definitions)
    if changes.jobs:
        _record(db, changes.jobs.values(), now)
    if changes.outcomes:
        _add_outcomes(db, changes.outcomes, now)
    if changes.counts:
        db.executemany(
            "INSERT INTO counts VALUES (?, ?, ?) "
            "ON CONFLICT (step, state) DO UPDATE SET jobs = jobs + excluded.jobs",
            [
                (storable(step), state, n)
                for (step, state), n in changes.counts.items()
                if n and step != GROUP and state != DROPPED
            ],
        )
    if changes.clients:
        db.executemany("INSERT OR REPLACE INTO clients VALUES (?, ?)", changes.clients.items())
    _describe(db, changes, now)
    _provision(db, changes, now)


def _json(value: object) -> str:
    return "" if value is None else to_json(value)


def _record(db: sqlite3.Connection, jobs: Iterable[JobRow], now: int) -> None:
    """Short jobs change state in batches, so rows that differ only in their ids are bound once."""
    rows: list[tuple[object, ...]] = []
    for (spec, state, fence, attempt, worker, history), alike in groupby(jobs, _ALL_BUT_ID):
        ids = [row.id for row in alike]
        rest = spec, state, fence, attempt, worker or "", _json(history), now
        if len(ids) < _BULK:
            rows += [(job, *rest) for job in ids]
        else:
            sql = f"INSERT OR REPLACE INTO jobs SELECT value, {_JOB} FROM json_each(?)"
            db.execute(sql, (*rest, to_json(ids)))
    if rows:
        insert_many(db, f"INSERT OR REPLACE INTO jobs VALUES (?, {_JOB})", rows)


def _add_outcomes(db: sqlite3.Connection, outcomes: list[Outcome], now: int) -> None:
    insert_many(
        db,
        "INSERT OR FAIL INTO outcomes "
        "VALUES (NULL, ?, ?, nullif(?, ''), ?, ?, ?, ?, nullif(?, ''), ?)",
        [
            (job, attempt, by or "", verdict, at or now, took, peak, _json(detail), bytearray(data))
            for job, attempt, by, verdict, at, took, peak, detail, data in map(astuple, outcomes)
        ],
    )


def _define(db: sqlite3.Connection, definitions: list[Definition]) -> None:
    insert_many(
        db,
        "INSERT OR REPLACE INTO definitions "
        "VALUES (?, ?, nullif(?, ''), nullif(?, 0), nullif(?, ''), ?)",
        [
            (job, bytearray(key), "", 0, "", bytearray(payload))
            if extra is None
            else (
                job,
                bytearray(key),
                storable(extra.get("name", "")),
                int(any(kind in extra for kind in DEPENDENCIES)),
                to_json(extra),
                bytearray(payload),
            )
            for job, key, payload, extra in map(astuple, definitions)
        ],
    )


def _describe(db: sqlite3.Connection, changes: Changes, now: int) -> None:
    for name, value in changes.facts.items():
        db.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", (storable(name), to_json(value)))
    for context in changes.contexts:
        row = context.id, named.dump(context)
        db.execute("INSERT OR REPLACE INTO contexts VALUES (?, ?)", row)
    for spec in changes.specs:
        db.execute(
            "INSERT OR IGNORE INTO specs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                *(spec.id, storable(spec.step), spec.cores, spec.memory),
                *(spec.gpus, spec.nodes, spec.time, spec.planned, named.dump(spec)),
            ),
        )
    for kind, text in changes.notices:
        db.execute("INSERT INTO notices VALUES (NULL, ?, ?, ?)", (now, kind, storable(text)))


def _provision(db: sqlite3.Connection, changes: Changes, now: int) -> None:
    for site in changes.sites.values():
        next_try = None if site.retry_in is None else now + int(site.retry_in * 1e6)
        db.execute(
            "INSERT INTO sites VALUES (?1, ?2, ?3, ?4, ?5) "
            "ON CONFLICT (name) DO UPDATE SET site = ?2, active = ?3, trouble = ?4, next_try = ?5",
            (storable(site.name), site.site, site.active, storable(site.trouble), next_try),
        )
    for row in changes.allocations.values():
        texts = row.name, row.site, row.state, row.id, row.cluster, row.said, row.expected
        size = row.size and to_json(row.size._asdict())
        started = now if row.state == "running" or row.nodes else None
        ended = now if row.state == "ended" else None
        db.execute(
            "INSERT INTO allocations VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, "
            "?13) "
            "ON CONFLICT (number) DO UPDATE SET name = ?2, site = ?3, state = ?4, id = ?5, "
            "cluster = ?6, said = ?7, expected = ?8, nodes = ?9, started = coalesce(started, ?11), "
            "ended = CASE WHEN ?12 THEN coalesce(ended, ?12) END",
            (row.number, *map(storable, texts), to_json(row.nodes), now, started, ended, size),
        )
    for hello, state, said in changes.workers.values():
        fields = to_json(hello._replace(jobs=[], fences=[])._asdict())
        words = hello.worker, hello.allocation, hello.node, state, said, fields
        db.execute(
            "INSERT INTO workers VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) "
            "ON CONFLICT (id) DO UPDATE SET allocation = ?2, node = ?3, state = ?4, said = ?5, "
            "hello = ?6, ended = CASE WHEN ?8 THEN coalesce(ended, ?8) END",
            (*map(storable, words), now, now if state == "gone" else None),
        )
