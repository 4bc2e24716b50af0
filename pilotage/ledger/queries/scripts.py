"""What a script asks about its earlier starts, so that it never takes in what they left."""

import functools
import json
import os
from typing import Any, TypedDict

from pilotage.ledger import scripts
from pilotage.ledger.database import select_in
from pilotage.ledger.queries import unused
from pilotage.ledger.queries.paging import Source
from pilotage.ledger.traces import Killed, Traces
from pilotage.patterns import syntax
from pilotage.patterns.claims import Claims
from pilotage.rundir.blobs import BlobStore
from pilotage.traces.states import EDITED

_FILES = f"SELECT path, job, json_extract(state, '$[1]') FROM files WHERE origin != '{EDITED}'"
_JOBS = (
    "SELECT jobs.id, step, json_extract(fields, '$.context') FROM jobs "
    "CROSS JOIN specs ON specs.id = spec WHERE NOT planned"
)

Times = dict[str, int]  # The modification time with which each file was left.


class Leftovers(TypedDict):
    removed: Times  # Written by this script's calls that it no longer makes.
    foreign: Times  # The same, where the script may have had a reason, or it was another script.
    shared: Times  # As in `ledger.shared.Doubt`.
    unclear: Times  # The same, where it is as likely to be the file of a call that is current.
    doubtful: Times
    killed: list[Killed]  # The attempts of removed calls.
    inputs: list[str]  # These two are the patterns of the calls that it has made.
    outputs: list[str]


def later_files(source: Source, argv: list[str]) -> list[list[Any]]:
    """What the script wrote into a glob that a call had read, as `client.submit.later` takes it."""
    db = source.db
    sql = "SELECT id, json_extract(extra, '$.behind') FROM definitions WHERE instr(extra, ?)"
    if not (behind := dict(db.execute(sql, ('"behind":',)))):
        return []
    programs, own = unused.programs(source), scripts.program_of(argv)
    jobs = {
        job: [step, behind[job], job * (programs[context] != own)]
        for job, step, context in select_in(db, _JOBS + " AND jobs.id IN ({})", list(behind))
        if programs[context][:1] == own[:1]
    }
    shared = db.execute(  # With one possible author.
        "SELECT path, job, time, lower(hex(key)) FROM shared_files CROSS JOIN definitions "
        "ON id = job WHERE NOT outdated GROUP BY path, time HAVING count(*) = 1"
    )
    rows = [*((*row, "") for row in db.execute(_FILES)), *shared]
    return [[os.fsdecode(p), time, key, *jobs[job]] for p, job, time, key in rows if job in jobs]


def _removed(source: Source, asked: set[int], argv: list[str]) -> set[int]:
    """With other arguments a script may do other work, unless some of its calls are the same."""
    programs, own = unused.programs(source), scripts.program_of(argv)
    steps, others = {}, []
    for job, step, context in source.db.execute(_JOBS):
        if job in asked:
            steps[job] = step
        elif programs[context][:1] == own[:1]:
            others.append((job, step, programs[context]))
    in_common = {
        (steps[job], *each.program)
        for each in scripts.read(source.layout)
        if each.program[:1] == own[:1] and each.program != own
        for first, last in each.ranges
        for job in range(first, last + 1)
        if job in steps
    }
    return {job for job, step, argv in others if argv == own or (step, *argv) in in_common}


def leftovers(source: Source, asked: set[int], argv: list[str], may_skip: bool) -> Leftovers:
    """It reads every job, so no dispatcher is ever asked this."""
    db, store = source.db, Traces(source.db)
    removed = set() if may_skip else _removed(source, asked, argv)
    foreign = unused.not_asked_for(source) - removed - asked
    found = Leftovers(
        removed={},
        foreign={},
        shared={},
        unclear={},
        doubtful=dict(store.doubtful()),
        killed=store.killed(removed),
        inputs=[],
        outputs=[],
    )
    for path, time, to_repeat, is_removed in store.shared.doubts(removed):
        (found["unclear"] if to_repeat and not is_removed else found["shared"])[path] = time
    for path, time, _, _ in store.shared.doubts(removed | foreign) if foreign else ():
        if path not in found["shared"]:
            found["unclear"][path] = time
    for path, job, time in db.execute(_FILES) if removed or foreign else ():
        if job in removed or job in foreign:
            (found["removed"] if job in removed else found["foreign"])[os.fsdecode(path)] = time
    if not any(found.values()):
        return found
    writers: Claims[int] = Claims()
    sql = "SELECT id, extra FROM definitions WHERE extra NOT NULL AND id IN ({})"
    for job, text in select_in(db, sql, sorted(asked)):
        extra = json.loads(text)
        found["inputs"] += extra.get("inputs", ())
        found["outputs"] += extra.get("outputs", ())
        for pattern in set(extra.get("outputs", ())) - set(extra.get("shared", ())):
            writers.add(pattern, job)
    # A call is reused if another version of it has written the same bytes since.
    paths = [*found["removed"], *found["foreign"]]
    jobs = {job for path in paths for _, job in writers.overlapping(syntax.escape(path))}
    for trace in store.of(list(jobs)).values():
        for path in trace["outputs"].keys() - trace["unsure"]:
            found["removed"].pop(path, None)
            found["foreign"].pop(path, None)
    return found


def read_too_early(source: Source, asked: set[int]) -> list[str]:
    """The files that a call has taken in, though the script writes them only after that call."""
    sql = "SELECT id, json_extract(extra, '$.later') FROM definitions WHERE instr(extra, ?)"
    blobs = {job: blob for job, blob in source.db.execute(sql, ('"later":',)) if job in asked}

    store = Traces(source.db)

    @functools.cache
    def later(blob: str) -> Times:
        with BlobStore(source.layout.blobs).open(blob) as file:
            found = json.load(file)
        written = {row.path for row in store.at(found) if row.job in asked}
        return {
            path: time
            for path, (time, is_behind, if_asked) in found.items()
            if is_behind and (not if_asked or if_asked in asked or path in written)
        }

    return sorted(
        {
            path
            for job, trace in store.of(list(blobs)).items()
            for pattern, listing in trace["inputs"].items()
            if pattern != "." and isinstance(listing, dict)
            for path, state in listing.items()
            if later(blobs[job]).get(path) == state[1]
        }
    )


def outdated_readers(source: Source, asked: set[int]) -> list[list[int]]:
    """[reader, job] where a freed result has come out differently since the reader took it."""
    db = source.db
    varied = db.execute(
        "SELECT lower(hex(key)), job, max(outcomes.id) FROM outcomes INDEXED BY stored "
        """CROSS JOIN definitions ON definitions.id = job WHERE instr(detail, '"blobs"') """
        """AND instr(detail, '"varies"') AND worker NOT NULL GROUP BY job"""
    )
    if not (remade := {key: (job, outcome) for key, job, outcome in varied}):
        return []
    rows = db.execute(
        "SELECT definitions.id, value, (SELECT max(id) FROM outcomes WHERE job = definitions.id "
        "AND verdict = 'done' AND worker NOT NULL) FROM definitions CROSS JOIN jobs "
        "USING (id), json_each(extra, '$.needs') WHERE dependant AND state = 'done'"
    )
    return [
        [reader, remade[key][0]]
        for reader, key, success in rows
        if reader in asked and key in remade and (success or 0) < remade[key][1]
    ]
