"""Removes what a run can no longer use. It takes the hold, so no job starts or ends meanwhile."""

import os
import re
import shutil
import sqlite3
import time
from contextlib import closing, suppress
from typing import NamedTuple

from pilotage.ledger import copies, database, files, hold, output
from pilotage.ledger.errors import LedgerError, storage_error
from pilotage.ledger.queries.unused import Unused
from pilotage.ledger.view import View
from pilotage.rundir import holder
from pilotage.rundir.layout import Layout

_TABLES = {"jobs": "id", "definitions": "id"} | dict.fromkeys(
    ("keys", "outcomes", "output", "traces"), "job"
)


class Pruned(NamedTuple):
    jobs: int
    size: int  # In bytes.
    set_aside: int  # The bytes that stay in `superseded/`, since they may be the user's own.


def prune(layout: Layout, *, dry_run: bool) -> Pruned | None:
    """None if the run may be in use. A script that is running can ask for any result."""
    last = holder.read(layout)
    if last is None:
        return Pruned(0, 0, 0)
    unused = _find(layout) if last.released else None
    if unused is None or unused["in_use"]:
        return None
    # Whatever was stored after the last dispatcher ended is a new script's.
    ended = os.stat(holder.record_path(layout, last.epoch)).st_mtime_ns
    kept = set(unused["blobs"])
    stored = os.listdir(layout.blobs) if os.path.isdir(layout.blobs) else []
    blobs = [os.path.join(layout.blobs, name) for name in stored if name not in kept]
    blobs = [path for path in blobs if _is_older(path, ended)]
    unreferred = set(holder.epochs(layout)) - set(unused["packs"])
    packs = [output.pack_path(layout, epoch) for epoch in unreferred if epoch <= last.epoch]
    replaced = _replaced_outputs(layout, set(unused["recoverable"]))
    size = unused["row_bytes"] + sum(map(_size, [*blobs, *packs, *replaced]))
    found = Pruned(len(unused["jobs"]), size, _size(layout.superseded) - sum(map(_size, replaced)))
    if dry_run or not (found.jobs or found.size):
        return found
    held = hold.acquire(layout, last.period)
    if held is None:
        return None
    try:
        if held.epoch != last.epoch + 1:
            return None  # Another dispatcher came and went, so what was found is out of date.
        _remove(layout, held, unused["jobs"], blobs, ended)
        for path in packs:
            files.remove(path)
        for path in replaced:
            _check(held)
            shutil.rmtree(path)
    except (OSError, sqlite3.Error) as error:
        raise storage_error("prune", layout.root, error) from error
    finally:
        held.release()
    return found


def _find(layout: Layout) -> Unused:
    with closing(View(layout)) as view:
        unused: Unused = view.query("unused", {})
        return unused


def _check(held: hold.Hold) -> None:
    if not held.held():
        raise LedgerError("The file system stood still for too long. Run `prune` again.")


def _remove(layout: Layout, held: hold.Hold, jobs: list[int], blobs: list[str], ended: int) -> None:
    """Blobs go first, since the disk may be full. A job whose result is gone only runs again."""
    for path in blobs:
        _check(held)
        # A script that is just starting may take the blob for stored at any moment. It marks the
        # blob as it does so, and once the blob has another name, it stores a new one instead.
        os.rename(path, aside := files.staging_path(layout.blobs))
        if _is_older(aside, ended):
            os.unlink(aside)
        else:
            os.rename(aside, path)
    home = copies.inherit(layout, held.epoch, lambda: _check(held))
    with closing(database.open_exclusive(copies.path(layout, home))) as db:
        db.execute("BEGIN")
        db.execute("CREATE TEMP TABLE gone (job INTEGER PRIMARY KEY)")
        db.executemany("INSERT INTO gone VALUES (?)", [(job,) for job in jobs])
        counts = db.execute(
            "SELECT count(*), step, state FROM gone CROSS JOIN jobs ON jobs.id = job "
            "CROSS JOIN specs ON specs.id = spec GROUP BY step, state"
        ).fetchall()
        db.executemany("UPDATE counts SET jobs = jobs - ? WHERE step = ? AND state = ?", counts)
        for table, column in _TABLES.items():
            db.execute(f"DELETE FROM {table} WHERE {column} IN gone")
        _check(held)
        db.execute("COMMIT")
        # This needs room for a second ledger. Without it, new jobs still fill the freed pages.
        if jobs:
            with suppress(sqlite3.OperationalError):
                db.execute("PRAGMA temp_store = FILE")
                db.execute("VACUUM")


def _replaced_outputs(layout: Layout, recoverable: set[int]) -> list[str]:
    """The folders of `superseded/` whose outputs were made again or dropped."""
    found = []
    for name in os.listdir(layout.superseded) if os.path.isdir(layout.superseded) else ():
        path, job = os.path.join(layout.superseded, name), name.removesuffix(".elsewhere")
        if job.isdecimal() and int(job) not in recoverable:
            found.append(path)
        elif dropped := re.match(r"dropped-(\d{8}-\d{6})-", name):
            moved = time.mktime(time.strptime(dropped[1], "%Y%m%d-%H%M%S")) + 1
            if all(os.lstat(each).st_mtime < moved for each in _files(path)):  # Nobody edited any.
                found.append(path)
    return found


def _is_older(path: str, moment: int) -> bool:
    # Opened, since NFS answers a plain `stat` from its cache.
    with suppress(FileNotFoundError), open(path, "rb") as file:
        return os.fstat(file.fileno()).st_mtime_ns < moment
    return False


def _files(path: str) -> list[str]:
    below = (os.path.join(top, name) for top, _, names in os.walk(path) for name in names)
    return [path] if os.path.isfile(path) else list(below)


def _size(path: str) -> int:
    return sum(os.lstat(each).st_size for each in _files(path))
