"""Queries about a run as a whole."""

import json
from collections import defaultdict
from typing import Any

from pilotage.ledger.database import scalar, select_in
from pilotage.ledger.queries.paging import ROWS, Source, page
from pilotage.ledger.queries.shapes import (
    Allocation,
    Counts,
    Notice,
    Page,
    Site,
    Status,
    Step,
    Worker,
)

_RECENT = 5000  # Attempts from which durations and rates are taken.
_OF_HELLO = "cores", "memory", "gpus", "python", "shared", "transport", "address"


def _counts(jobs: dict[str, int]) -> Counts:
    return Counts(
        waiting=jobs.get("waiting", 0) + jobs.get("leased", 0),
        running=jobs.get("running", 0),
        done=jobs.get("done", 0),
        failed=jobs.get("failed", 0),
        cancelled=jobs.get("cancelled", 0),
    )


def status(source: Source) -> Status:
    db = source.db
    connected, cores = db.execute(
        "SELECT count(*), total(json_extract(hello, '$.cores')) FROM workers "
        "WHERE state = 'connected'"
    ).fetchone()
    return Status(
        jobs=_counts(dict(db.execute("SELECT state, sum(jobs) FROM counts GROUP BY state"))),
        allocations=allocations(source, live=True)["items"],
        workers=connected,
        cores=int(cores),
        last_job=scalar(db, "SELECT max(id) FROM jobs"),
        last_attempt=scalar(db, "SELECT max(id) FROM outcomes"),
    )


def steps(source: Source) -> list[Step]:
    """The steps that have jobs, in the order in which they first appeared."""
    counts: dict[str, dict[str, int]] = defaultdict(dict)
    for step, state, n in source.db.execute("SELECT step, state, jobs FROM counts ORDER BY rowid"):
        counts[step][state] = n
    recent = source.db.execute(
        "SELECT step, count(*), avg(duration), min(start), max(start + duration) FROM outcomes "
        "CROSS JOIN jobs ON jobs.id = job CROSS JOIN specs ON specs.id = spec "
        "WHERE outcomes.id > (SELECT max(id) FROM outcomes) - ? AND verdict = 'done' GROUP BY step",
        (_RECENT,),
    ).fetchall()
    end = max((row[4] for row in recent), default=0)
    means = {step: mean / 1e6 for step, _, mean, _, _ in recent}
    rates = {step: n * 1e6 / max(1, end - start) for step, n, _, start, _ in recent}
    return [
        Step(step=step, jobs=_counts(jobs), duration=means.get(step), rate=rates.get(step))
        for step, jobs in counts.items()
        if any(jobs.values())
    ]


def facts(source: Source, names: list[str] | None = None) -> dict[str, str]:
    """All of them, or those that are named. Some are large, and some hold an environment."""
    db, sql = source.db, "SELECT * FROM facts"
    rows = db.execute(sql) if names is None else select_in(db, sql + " WHERE name IN ({})", names)
    return {name: json.loads(value) for name, value in rows}


def sites(source: Source) -> list[Site]:
    rows = source.rows(
        "SELECT name, site, active, trouble, next_try / 1e6 AS next_try FROM sites ORDER BY rowid"
    )
    return [row | {"active": bool(row["active"])} for row in rows]


def allocations(
    source: Source, live: bool = False, after: int = 0, limit: int = ROWS, backwards: bool = False
) -> Page[Allocation]:
    """The allocations, or with `live` only those that have not ended."""
    rows = source.rows(
        "SELECT number, name, site, state, id, cluster, said, expected, nodes, size, "
        "asked / 1e6 AS asked, started / 1e6 AS started, ended / 1e6 AS ended FROM allocations "
        f"WHERE (NOT :live OR state != 'ended') AND {_beyond('number', after, backwards)}",
        live=live,
        after=after,
    )
    found = page(rows, limit, None, "number")
    for row in found["items"]:
        row["nodes"], row["size"] = json.loads(row["nodes"]), json.loads(row["size"] or "{}")
    return found


def workers(
    source: Source, live: bool = False, after: int = 0, limit: int = ROWS, backwards: bool = False
) -> Page[Worker]:
    """The workers, or with `live` only those that are not gone."""
    rows = source.rows(
        "SELECT rowid AS cursor, id, allocation, node, state, said, hello, joined / 1e6 AS joined, "
        "ended / 1e6 AS ended FROM workers "
        f"WHERE (NOT :live OR state != 'gone') AND {_beyond('rowid', after, backwards)}",
        live=live,
        after=after,
    )
    found = page(rows, limit, None, "cursor")
    for row in found["items"]:
        del row["cursor"]
        hello: dict[str, Any] = json.loads(row.pop("hello"))
        row.update((name, hello[name]) for name in _OF_HELLO)
    return found


def notices(
    source: Source,
    kind: str | None = None,
    after: int = 0,
    limit: int = ROWS,
    backwards: bool = False,
) -> Page[Notice]:
    rows = source.rows(
        "SELECT id, time / 1e6 AS time, kind, text FROM notices "
        f"WHERE (:kind IS NULL OR kind = :kind) AND {_beyond('id', after, backwards)}",
        kind=kind,
        after=after,
    )
    return page(rows, limit, None)


def _beyond(column: str, after: int, backwards: bool) -> str:
    comparison = "<" if backwards and after else ">"
    return f"{column} {comparison} :after ORDER BY {column} {'DESC' if backwards else ''}"
