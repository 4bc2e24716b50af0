"""Queries about attempts that have ended."""

from typing import Any

from pilotage.ledger.database import from_json, to_json
from pilotage.ledger.queries.paging import ROWS, Source, page, window
from pilotage.ledger.queries.shapes import Attempt, Failure, Page, Usage

_SAMPLES = 5
_UNSUCCESSFUL = 5000  # The most unsuccessful attempts that one call looks at.

_OF_JOBS = "outcomes CROSS JOIN jobs ON jobs.id = job CROSS JOIN specs ON specs.id = spec"
ATTEMPTS = f"""
    SELECT outcomes.id, job, name, step, outcomes.attempt, outcomes.worker, node, allocation,
        verdict, start / 1e6 AS start, duration / 1e6 AS duration, peak, cores * nodes AS cores,
        detail
    FROM {_OF_JOBS} CROSS JOIN definitions ON definitions.id = job
    LEFT JOIN workers ON workers.id = outcomes.worker"""


def describe(row: Any, *, traceback: bool = False) -> Attempt:
    """Turn a row of `ATTEMPTS` into an `Attempt`."""
    detail = from_json(row.pop("detail")) or {}
    row.update((name, detail.get(name)) for name in ("cause", "summary", "exit"))
    row["traceback"] = detail.get("traceback") if traceback else None
    attempt: Attempt = row
    return attempt


def attempts(
    source: Source, after: int = 0, limit: int = ROWS, backwards: bool = False, every: int = 1
) -> Page[Attempt]:
    """Attempts in the order of their recording. With `every`, only each Nth, for a timeline."""
    every = max(1, every)
    low, high, next = window(source, "outcomes", after, backwards, ROWS * every)
    ids = range(max(1, low) + -max(1, low) % every, high + 1, every)
    rows = source.rows(
        f"{ATTEMPTS} WHERE outcomes.id IN (SELECT value FROM json_each(:ids)) "
        f"ORDER BY outcomes.id {'DESC' if backwards else ''}",
        ids=to_json(list(ids)),
    )
    return page(map(describe, rows), limit, next)


def failures(source: Source, after: int = 0) -> Page[Failure]:
    """Jobs that are now failed, or cancelled by a dependency, in groups that may span pages."""
    rows = source.db.execute(
        "SELECT outcomes.id, job, step, state, detail, "
        "outcomes.id = (SELECT max(id) FROM outcomes AS later WHERE later.job = jobs.id) "
        f"FROM {_OF_JOBS} WHERE verdict != 'done' AND outcomes.id > ? ORDER BY outcomes.id LIMIT ?",
        (after, _UNSUCCESSFUL),
    ).fetchall()
    groups: dict[tuple[str, ...], Failure] = {}
    for _, job, step, state, text, last in rows:
        if not last or state not in ("failed", "cancelled"):
            continue
        detail = from_json(text) or {}
        cause, summary = detail.get("cause", ""), detail.get("summary", "")[:500]
        if state == "failed" or cause == "dependency":
            fresh = Failure(step=step, state=state, cause=cause, summary=summary, count=0, jobs=[])
            group = groups.setdefault((step, state, cause, summary), fresh)
            group["count"] += 1
            if len(group["jobs"]) < _SAMPLES:
                group["jobs"].append(job)
    return {
        "items": list(groups.values()),
        "next": rows[-1][0] if len(rows) == _UNSUCCESSFUL else None,
    }


def usage(source: Source, after: int = 0) -> Page[Usage]:
    low, high, next = window(source, "outcomes", after, False)
    rows = source.rows(
        "SELECT step, count(*) AS attempts, sum(verdict = 'done') AS done, "
        "total(duration * (verdict = 'done')) / 1e6 AS seconds, "
        "total(duration / 1e6 * cores * nodes) AS core_seconds, "
        "total(duration / 1e6 * cores * nodes * (verdict != 'done')) AS lost_core_seconds, "
        "max(duration * (verdict = 'done')) / 1e6 AS longest, max(peak) AS peak, "
        "coalesce(max(json_extract(detail, '$.cpu') * 1e6 / duration), 0.0) AS busy, "
        "max(cores) AS cores, max(memory) AS memory, max(time) AS time "
        f"FROM {_OF_JOBS} WHERE outcomes.id BETWEEN :low AND :high "
        "AND outcomes.worker IS NOT NULL GROUP BY step ORDER BY min(specs.rowid)",
        low=low,
        high=high,
    )
    return {"items": list(rows), "next": next}
