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
RULED_OUT: Final = 2  # The same, but nothing about the job had changed, so it writes what it did.

IS_DROPPED = "EXISTS (SELECT 1 FROM jobs WHERE id = job AND jobs.state = 'dropped')"


class Doubt(NamedTuple):
    """A file that a fresh run may not have."""

    path: str
    time: int  # The doubt is over once the file's modification time is another.
    to_repeat: list[str]  # The keys of jobs that may have written it too, and can show if they did.
    is_removed: bool  # One of the jobs that may have written it is gone.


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

    def note(self, job: int, changed: list[list[Any]], leased: int) -> None:
        """These files changed during an attempt that was leased then."""
        paths = [(path_blob(path),) for path, _ in changed]
        self._db.executemany(f"DELETE FROM files WHERE path = ? AND {IS_DROPPED}", paths)
        sql = f"DELETE FROM shared_files WHERE path = ? AND (outdated OR {IS_DROPPED})"
        self._db.executemany(sql, paths)
        self._db.executemany(  # `cp -p` gives a file the time that an earlier job gave it.
            "DELETE FROM shared_files WHERE path = ? AND time = ? AND EXISTS (SELECT 1 FROM jobs "
            "WHERE id = job AND state IN ('done', 'failed') AND changed < ?)",
            [(path_blob(path), time, leased // 1000) for path, time in changed],
        )
        self.add(job, changed, CURRENT)

    def add(self, job: int, files: list[list[Any]], outdated: int) -> None:
        rows = [(path_blob(path), job, time, outdated) for path, time in files]
        self._db.executemany("INSERT OR REPLACE INTO shared_files VALUES (?, ?, ?, ?)", rows)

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
        gone = set(removed)
        for path, time, job, state, outdated in rows:
            if state == "dropped":
                gone.add(job)
            if job in gone or state == "done" or not outdated:
                files[fsdecode(path), time][OUTDATED if job in gone else outdated].append(job)
        author, doubts = cache(self._author), []
        for (path, time), jobs in files.items():
            live, old, same = (list(map(author, jobs[k])) for k in (CURRENT, OUTDATED, RULED_OUT))
            is_old = not live or _one_fits_best(path, old + same, live)
            if is_old or not _one_fits_best(path, live, old):
                to_repeat = [] if is_old else self._keys(jobs[CURRENT])
                doubts.append(Doubt(path, time, to_repeat, not gone.isdisjoint(jobs[OUTDATED])))
        return doubts

    def rewritten_by_twin(self, job: int) -> str | None:
        """A file of a call's that another version of the same call has written since."""
        author = cache(self._author)
        sql = "SELECT path, time FROM shared_files WHERE job = ? AND NOT outdated"
        for blob, time in self._db.execute(sql, (job,)).fetchall():
            if authors.is_named_for(path := fsdecode(blob), author(job)):
                later = (other for other, its_time in self._seen_by(path) if its_time > time)
                if author(job) in map(author, later):
                    return path
        return None

    def is_a_neighbours(self, path: str, time: int, job: int) -> bool:
        """Whether the file is named for another job, which saw it change."""
        others = [other for other, its_time in self._seen_by(path) if its_time == time]
        return _one_fits_best(path, map(self._author, others), [self._author(job)])

    def likely_authors(self, path: str, among: Collection[int]) -> list[int]:
        """Those of these jobs that may have left the file."""
        times = {job: time for job, time in self._seen_by(path) if job in among}
        found = {job: self._author(job) for job in times}
        best = [
            job
            for job in times
            if not any(authors.fits_better(path, other, found[job]) for other in found.values())
        ]
        newest = max(map(times.__getitem__, best), default=0)
        return [job for job in best if times[job] == newest]

    def _seen_by(self, path: str) -> list[tuple[int, int]]:
        sql = "SELECT job, time FROM shared_files WHERE path = ? AND NOT outdated"
        return self._db.execute(sql, (path_blob(path),)).fetchall()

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
