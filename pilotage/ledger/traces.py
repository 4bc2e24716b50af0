"""The ledger's record of what jobs read and wrote. `schema.sql` describes the tables."""

import json
import sqlite3
from collections.abc import Collection, Iterable, Sequence
from os import fsdecode
from typing import Any, NamedTuple

from pilotage.ledger.database import path_blob, select_in, to_json
from pilotage.ledger.shared import IS_DROPPED, SharedFiles
from pilotage.traces import trace as traces
from pilotage.traces.states import EDITED, FOUND, REWORKED, State
from pilotage.traces.trace import Trace, Versions
from pilotage.wire.messages import Extra

_FILES = (
    "SELECT path, job, (SELECT step FROM jobs JOIN specs ON specs.id = spec WHERE jobs.id = job), "
    "origin, state FROM files WHERE "
)


class Written(NamedTuple):
    """A file as the last job to write it left it."""

    path: str
    job: int
    step: str
    origin: str
    state: State


class Killed(NamedTuple):
    """The attempts of a job that never said what they wrote."""

    step: str
    outputs: list[str]  # Those that it has to itself.
    shared: list[str]
    windows: list[list[Any]]  # As `unreported` in `messages.Orders`.
    noticed: int  # When the last of them was known to be dead.
    extra: Extra
    job: int


def _written(rows: Iterable[Any]) -> list[Written]:
    return [Written(fsdecode(p), job, step, how, json.loads(s)) for p, job, step, how, s in rows]


class Traces:
    """Its writes must be made inside `Ledger.writing`."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self.shared = SharedFiles(db)

    def of(self, jobs: Sequence[int]) -> dict[int, Trace]:
        rows = select_in(self._db, "SELECT job, trace FROM traces WHERE job IN ({})", jobs)
        return {job: json.loads(text) for job, text in rows}

    def versions(self, jobs: Sequence[int]) -> dict[int, Versions]:
        """A job without a trace declares no files, so only its last success tells its version."""
        sql = "SELECT job, summary FROM traces WHERE job IN ({})"
        found = {job: traces.versions_in(text) for job, text in select_in(self._db, sql, jobs)}
        sql = "SELECT job, attempt, result FROM outcomes WHERE job IN ({}) AND verdict = 'done'"
        for row in select_in(self._db, sql + " ORDER BY id", [j for j in jobs if j not in found]):
            found[row[0]] = traces.without_files(*row)
        return found

    def store(self, job: int, trace: Trace) -> None:
        row = job, traces.summary(trace), to_json(trace)
        self._db.execute("INSERT OR REPLACE INTO traces VALUES (?, ?, ?)", row)

    def remove(self, job: int) -> None:
        self._db.execute("DELETE FROM traces WHERE job = ?", (job,))

    def begun(self) -> dict[int, Any]:
        return {job: json.loads(text) for job, text in self._db.execute("SELECT * FROM begun")}

    def begin(self, job: int, record: object) -> None:
        self._db.execute("INSERT OR REPLACE INTO begun VALUES (?, ?)", (job, to_json(record)))

    def end(self, job: int) -> None:
        self._db.execute("DELETE FROM begun WHERE job = ?", (job,))

    def at(self, paths: Iterable[str]) -> list[Written]:
        return _written(select_in(self._db, _FILES + "path IN ({})", list(map(path_blob, paths))))

    def under(self, pattern: str, path: str | None) -> list[Written]:
        """The files that were written for this output, by any job. `path` is its literal form."""
        values = path_blob(pattern), path_blob(path or pattern)
        return _written(self._db.execute(_FILES + "pattern = ? OR path = ?", values))

    def of_dropped_jobs(self) -> dict[str, int]:
        """The files that jobs wrote which the pipeline no longer has, each with its job."""
        dropped = "SELECT id FROM jobs WHERE state = 'dropped'"
        if not self._db.execute(dropped).fetchone():
            return {}
        rows = self._db.execute(f"SELECT path, job FROM files WHERE job IN ({dropped})")
        return {fsdecode(path): job for path, job in rows}

    def note_files(self, job: int, cleared: list[str], outputs: list[list[Any]]) -> None:
        if cleared:
            self._db.executemany(
                "DELETE FROM files WHERE path = ?", [(path_blob(p),) for p in cleared]
            )
        for path, pattern, origin, state in outputs:
            if origin == EDITED and any(row.origin != EDITED for row in self.at([path])):
                origin = REWORKED
            if origin != FOUND:
                self._db.execute(
                    "INSERT OR REPLACE INTO files VALUES (?, ?, nullif(?, ''), ?, ?)",
                    (
                        path_blob(path),
                        job,
                        path_blob(pattern) if pattern != path else "",
                        origin,
                        to_json(state),
                    ),
                )

    def take_over(self, job: int, outputs: list[list[Any]]) -> None:
        """Those of an accepted job's files that a dropped job wrote are now its own."""
        sql = f"UPDATE files SET job = ?, pattern = nullif(?, path) WHERE path = ? AND {IS_DROPPED}"
        self._db.executemany(sql, [(job, path_blob(row[1]), path_blob(row[0])) for row in outputs])

    def killed(self, jobs: Collection[int] | None = None) -> list[Killed]:
        """Those of these jobs, or else of a pipeline's."""
        rows = self._db.execute(
            "SELECT job, planned, step, record, extra FROM begun CROSS JOIN jobs ON jobs.id = job "
            "CROSS JOIN specs ON specs.id = spec CROSS JOIN definitions ON definitions.id = job "
            "WHERE instr(record, 'unreported')"
        )
        found = []
        for job, planned, step, text, extra in rows:
            if not (planned if jobs is None else job in jobs):
                continue
            begun = json.loads(text)
            shared = begun.get("shared", [])
            own = sorted(set(begun["outputs"]) - {*begun.get("handed_on", ()), *shared})
            windows, noticed = begun.get("unreported", []), begun.get("noticed", 0)
            found.append(
                Killed(step, own, shared, windows, noticed, json.loads(extra or "{}"), job)
            )
        return found

    def doubtful(self) -> list[tuple[str, int]]:
        return [(fsdecode(p), time) for p, time in self._db.execute("SELECT * FROM doubtful")]

    def doubt(self, files: list[list[Any]]) -> None:
        for path, time in files:
            self._db.execute(
                "INSERT OR REPLACE INTO doubtful VALUES (?, ?)", (path_blob(path), time)
            )

    def taken(self, job: int, trace: Trace) -> list[str]:
        """The job's outputs that another job has written since."""
        return [row.path for row in self.at(trace["outputs"]) if row.job != job]
