"""The ledger's record of files in outputs that several jobs declare, which are never cleared.

It knows only which files changed while each job ran. So a file may have several possible authors.
"""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cache
from os import fsdecode
from typing import Any, Final, NamedTuple

from pilotage.ledger import authors
from pilotage.ledger.authors import Author
from pilotage.ledger.database import path_blob, select_in

# Values of the column `outdated`.
CURRENT: Final = 0
OUTDATED: Final = 1  # The job has been started over since, and may no longer write the file.
RULED_OUT: Final = 2  # The job was only repeated, to see whether it would write the file.

IS_DROPPED = "EXISTS (SELECT 1 FROM jobs WHERE id = job AND jobs.state = 'dropped')"


class Doubt(NamedTuple):
    """A file that a fresh run may not have."""

    path: str
    time: int  # The doubt is over once the file's modification time is another.
    to_repeat: list[str]  # The keys of jobs that may have written it too, and can show if they did.


class SharedFiles:
    """Its writes must be made inside `Ledger.writing`."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def patterns(self) -> set[str]:
        return {fsdecode(pattern) for (pattern,) in self._db.execute("SELECT * FROM shared")}

    def share(self, pattern: str) -> None:
        """A script's first call with this output may have taken the others' files for its own."""
        value = (path_blob(pattern),)
        self._db.execute("INSERT OR IGNORE INTO shared VALUES (?)", value)
        self._db.execute(
            "INSERT OR REPLACE INTO shared_files SELECT path, job, json_extract(state, '$[1]'), 0 "
            "FROM files WHERE pattern = ? AND origin != 'edited'",
            value,
        )
        self._db.execute("DELETE FROM files WHERE pattern = ? AND origin != 'edited'", value)

    def note(self, job: int, changed: list[list[Any]], killed: list[list[Any]]) -> None:
        """The files that changed during an attempt, and during killed ones before it."""
        insert = "INSERT OR REPLACE INTO shared_files VALUES (?, ?, ?, ?)"
        self._db.executemany(insert, [(path_blob(p), job, time, OUTDATED) for p, time in killed])
        paths = [(path_blob(path),) for path, _ in changed]
        self._db.executemany(f"DELETE FROM files WHERE path = ? AND {IS_DROPPED}", paths)
        sql = f"DELETE FROM shared_files WHERE path = ? AND (outdated OR {IS_DROPPED})"
        self._db.executemany(sql, paths)
        self._db.executemany(insert, [(path_blob(p), job, time, CURRENT) for p, time in changed])

    def start_over(self, job: int, outdated: int) -> None:
        sql = "UPDATE shared_files SET outdated = ? WHERE job = ? AND NOT outdated"
        self._db.execute(sql, (outdated, job))

    def doubts(self, removed: Collection[int]) -> list[Doubt]:
        """`removed` are a script's calls that it no longer makes. Dropped jobs count as such."""
        suspect = (
            "SELECT path FROM shared_files CROSS JOIN jobs ON jobs.id = job "
            "WHERE jobs.state = 'dropped' OR jobs.state = 'done' AND outdated"
        )
        of_jobs = "SELECT path FROM shared_files WHERE job IN ({})"
        paths = {*self._db.execute(suspect), *select_in(self._db, of_jobs, list(removed))}
        rows = select_in(
            self._db,
            "SELECT path, time, job, jobs.state, outdated FROM shared_files AS seen "
            "CROSS JOIN jobs ON jobs.id = job WHERE path IN ({}) AND NOT EXISTS (SELECT 1 FROM "
            "files WHERE path = seen.path AND json_extract(files.state, '$[1]') = seen.time)",
            [path for (path,) in paths],
        )
        files: dict[tuple[str, int], dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for path, time, job, state, outdated in rows:
            is_gone = state == "dropped" or job in removed
            if is_gone or state == "done" or not outdated:
                files[fsdecode(path), time][outdated or int(is_gone)].append(job)
        author, doubts = cache(self._author), []
        for (path, time), jobs in files.items():
            live, old = (list(map(author, jobs[kind])) for kind in (CURRENT, OUTDATED))
            if not _one_fits_best(path, live, old):
                is_old = _one_fits_best(path, old, live)
                doubts.append(Doubt(path, time, [] if is_old else self._keys(jobs[CURRENT])))
        return doubts

    def rewritten_by_twin(self, job: int) -> str | None:
        """A file of a call's that another version of the same call has written since."""
        rows = self._db.execute(
            "SELECT path, theirs.job FROM shared_files AS ours JOIN shared_files AS theirs "
            "USING (path) WHERE ours.job = ? AND NOT ours.outdated AND theirs.time != ours.time "
            "AND theirs.time = (SELECT max(time) FROM shared_files WHERE path = ours.path)",
            (job,),
        ).fetchall()
        author = cache(self._author)
        for path, other in rows:
            if author(other) == author(job) and authors.is_named_for(fsdecode(path), author(job)):
                return fsdecode(path)
        return None

    def _author(self, job: int) -> Author:
        step, payload, inputs = self._db.execute(
            "SELECT step, payload, json_extract(extra, '$.inputs') FROM definitions "
            "CROSS JOIN jobs USING (id) CROSS JOIN specs ON specs.id = spec WHERE jobs.id = ?",
            (job,),
        ).fetchone()
        return authors.author(step, payload, json.loads(inputs or "[]"))

    def _keys(self, jobs: list[int]) -> list[str]:
        sql = "SELECT lower(hex(key)) FROM definitions WHERE id IN ({})"
        return [key for (key,) in select_in(self._db, sql, jobs)]


def _one_fits_best(path: str, jobs: Iterable[Author], others: list[Author]) -> bool:
    return any(all(authors.fits_better(path, job, other) for other in others) for job in jobs)
