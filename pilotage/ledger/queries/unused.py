"""Finds what a run can no longer use. It reads every job, so no dispatcher is ever asked this."""

import json
from collections import defaultdict
from collections.abc import Iterable
from typing import TypedDict

from pilotage.ledger import scripts
from pilotage.ledger.database import from_json, select_in
from pilotage.ledger.keys import look_up
from pilotage.ledger.queries.paging import Source
from pilotage.ledger.snapshot import dependencies

_ENDED = "('done', 'failed', 'cancelled', 'dropped')"
# New jobs and attempts are numbered from the highest. Jobs that wrote files prove whose those are.
_PINNED = """
    SELECT max(id) FROM jobs
    UNION SELECT job FROM outcomes WHERE id = (SELECT max(id) FROM outcomes)
    UNION SELECT job FROM files UNION SELECT job FROM shared_files UNION SELECT job FROM begun"""


class Unused(TypedDict):
    in_use: bool  # Whether workers may hold results that the ledger has not heard of.
    jobs: list[int]
    row_bytes: int  # What those jobs take in the ledger.
    blobs: list[str]  # This and the next two are what must be kept.
    packs: list[int]  # The epochs whose output is still referred to.
    recoverable: list[int]  # The jobs whose old outputs have no replacement yet.


def unused(source: Source) -> Unused:
    db = source.db
    gone = not_asked_for(source) - {job for (job,) in db.execute(_PINNED)}
    gone -= _needed(source, gone)
    ids = sorted(gone)
    sizes = (
        "SELECT total(length(payload)) FROM definitions WHERE id IN ({})",
        "SELECT total(length(result)) FROM outcomes WHERE job IN ({})",
    )
    busy = (
        "SELECT 1 FROM workers WHERE state != 'gone' UNION "
        "SELECT 1 FROM counts WHERE state IN ('leased', 'running') AND jobs"
    )
    packs = db.execute("SELECT DISTINCT job, epoch FROM output WHERE epoch NOT NULL")
    return Unused(
        in_use=bool(db.execute(busy).fetchall()),
        jobs=ids,
        row_bytes=int(sum(size for sql in sizes for (size,) in select_in(db, sql, ids))),
        blobs=sorted(_blobs(source, gone)),
        packs=sorted({epoch for job, epoch in packs if job not in gone}),
        recoverable=[job for (job,) in db.execute("SELECT id FROM jobs WHERE state != 'done'")],
    )


def programs(source: Source) -> dict[str, list[str]]:
    """For each context, the script that made it, as `scripts.program_of` gives that."""
    rows = source.db.execute("SELECT id, json_extract(fields, '$.argv') FROM contexts")
    return {context: scripts.program_of(from_json(argv) or []) for context, argv in rows}


def not_asked_for(source: Source) -> set[int]:
    """The ended jobs of scripts that have since run to their end without asking for them."""
    records = scripts.read(source.layout)
    ended = {tuple(each.program): each.ended for each in sorted(records, key=lambda r: -r.ended)}
    found: set[int] = set()
    until = {}
    for context, words in programs(source).items():
        if (program := tuple(words)) in ended:
            until[context] = ended[program] * 1e6
    rows = source.db.execute(
        "SELECT jobs.id, json_extract(fields, '$.context'), changed FROM jobs "
        f"CROSS JOIN specs ON specs.id = spec WHERE state IN {_ENDED} AND NOT planned"
    )
    # A job that changed later belongs to a start of the script that was cut short.
    found.update(job for job, context, changed in rows if changed < until.get(context, 0))
    for each in records:
        for first, last in each.ranges:
            found.difference_update(range(first, last + 1))
    return found


def _needed(source: Source, candidates: set[int]) -> set[int]:
    """The candidates that another job depends on or submitted, directly or through candidates."""
    if not candidates:
        return set()
    db = source.db
    rows = db.execute("SELECT id, extra FROM definitions WHERE dependant")
    waits = {job: dependencies(extra) for job, extra in rows}
    ids = look_up(db, list({key for keys in waits.values() for key in keys}))
    uses = defaultdict(set, {job: {ids.get(key, 0) for key in keys} for job, keys in waits.items()})
    sql = "SELECT json_extract(tally, '$.parent[0]') AS parent, id FROM jobs WHERE parent NOT NULL"
    for parent, child in db.execute(sql):
        uses[parent].add(child)
    needed: set[int] = set()
    pending = [job for job in uses if job not in candidates]
    while pending:
        pending += (found := (uses[pending.pop()] & candidates) - needed)
        needed |= found
    return needed


def _blobs(source: Source, gone: set[int]) -> set[str]:
    db = source.db
    kept: set[str] = set()

    def of_jobs(sql: str) -> Iterable[str]:
        rows = (text for job, text in db.execute(sql) if job not in gone)
        return (blob for text in rows for blob in json.loads(text).get("blobs", ()))

    kept.update(of_jobs("""SELECT id, extra FROM definitions WHERE instr(extra, '"blobs"')"""))
    kept.update(of_jobs("""SELECT job, detail FROM outcomes WHERE instr(detail, '"blobs"')"""))
    specs = list({spec for job, spec in db.execute("SELECT id, spec FROM jobs") if job not in gone})
    contexts = set()
    for (text,) in select_in(db, "SELECT fields FROM specs WHERE id IN ({})", specs):
        fields = json.loads(text)
        kept.update(fields.get("blobs", ()), fields.get("modules", ()))
        contexts.add(fields["context"])
    for (text,) in select_in(db, "SELECT fields FROM contexts WHERE id IN ({})", list(contexts)):
        kept.update(json.loads(text).get("blobs", ()))
    return kept
