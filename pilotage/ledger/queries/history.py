"""Queries about attempts that have ended."""

import re
from contextlib import suppress
from typing import Any

from pilotage.base.errors import DataError
from pilotage.ledger import output
from pilotage.ledger.database import from_json, scalar, to_json
from pilotage.ledger.queries.paging import ROWS, Source, page, window
from pilotage.ledger.queries.shapes import Attempt, Failure, Load, Page, Usage
from pilotage.wire.messages import GROUP

_SAMPLES = 5
_UNSUCCESSFUL = 1000  # The most unsuccessful attempts that one call looks at.
_TAIL = 1000  # The bytes at the end of stderr in which to look for a failure's message.
_COMPLAINT = re.compile("error|exception|fatal|fail|cannot|no such|not found|denied", re.IGNORECASE)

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
    row.update((name, detail.get(name)) for name in ("cause", "summary", "exit", "why"))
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
        "SELECT outcomes.id, job, outcomes.attempt, step, state, detail, "
        "(SELECT name FROM definitions WHERE id = job), "
        "outcomes.id = (SELECT max(id) FROM outcomes AS later WHERE later.job = jobs.id) "
        f"FROM {_OF_JOBS} WHERE verdict != 'done' AND outcomes.id > ? ORDER BY outcomes.id LIMIT ?",
        (after, _UNSUCCESSFUL),
    ).fetchall()
    groups: dict[tuple[str, ...], Failure] = {}
    for _, job, attempt, step, state, text, name, last in rows:
        if not last or step == GROUP or state not in ("failed", "cancelled"):
            continue
        detail = from_json(text) or {}
        cause, summary = detail.get("cause", ""), detail.get("summary", "")[:500]
        if state == "failed" or cause == "dependency":
            message = _message(source, job, attempt) if cause == "exit" else ""
            # One fault often names each job's own item.
            own = rf"(?<!\w){re.escape(name)}(?!\w)" if name and name in message else None
            common = re.sub(own, "_", message) if own else message
            fresh = Failure(
                step=step,
                state=state,
                cause=cause,
                summary=summary,
                message=common,
                count=0,
                jobs=[],
            )
            group = groups.setdefault((step, state, cause, summary, common), fresh)
            group["count"] += 1
            if len(group["jobs"]) < _SAMPLES:
                group["jobs"].append(job)
    return {
        "items": list(groups.values()),
        "next": rows[-1][0] if len(rows) == _UNSUCCESSFUL else None,
    }


def _message(source: Source, job: int, attempt: int) -> str:
    """The last line of an attempt's stderr that reads like an error, or else the very last."""
    sql = "SELECT max(start + size) FROM output WHERE job = ? AND attempt = ? AND stream = 2"
    start, data = max(0, scalar(source.db, sql, job, attempt) - _TAIL), b""
    with suppress(DataError):  # The failure still counts if what it printed is lost.
        data = output.read(source.db, source.layout, (job, attempt, 2), start, _TAIL)[0]
    lines = [line.strip() for line in data.decode(errors="replace").splitlines() if line.strip()]
    return ["", *lines, *filter(_COMPLAINT.search, lines)][-1][:300]


def load(source: Source, after: int = 0) -> Page[Load]:
    """When attempts ran, for a plot. Those that began and ended together are summed."""
    low, high, next = window(source, "outcomes", after, False)
    rows = source.rows(
        "SELECT max(outcomes.id) AS last, min(start) / 1e6 AS start, "
        "max(start + duration) / 1e6 AS end, total(duration / 1e6 * cores * nodes) AS core_seconds "
        f"FROM {_OF_JOBS} WHERE outcomes.id BETWEEN :low AND :high AND outcomes.worker IS NOT NULL "
        "GROUP BY start / :tick, (start + duration) / :tick",
        low=low,
        high=high,
        tick=100_000,
    )
    return {"items": list(rows), "next": next}


def usage(source: Source, after: int = 0) -> Page[Usage]:
    low, high, next = window(source, "outcomes", after, False)
    rows = source.rows(
        "SELECT step, count(*) AS attempts, sum(verdict = 'done') AS done, "
        "total(duration * (verdict = 'done')) / 1e6 AS seconds, "
        "total(duration / 1e6 * cores * nodes) AS core_seconds, "
        "total(duration / 1e6 * cores * nodes * (verdict != 'done')) AS lost_core_seconds, "
        "max(duration * (verdict = 'done')) / 1e6 AS longest, "
        "max(peak * (verdict = 'done')) AS peak, "
        f"max(duration * {_stopped_by('time')}) / 1e6 AS too_short, "
        f"max(max(peak, memory) * {_stopped_by('memory')}) AS too_small, "
        "coalesce(max(json_extract(detail, '$.cpu') * 1e6 / duration), 0.0) AS busy, "
        "max(cores) AS cores, max(memory) AS memory, max(time) AS time "
        f"FROM {_OF_JOBS} WHERE outcomes.id BETWEEN :low AND :high "
        "AND outcomes.worker IS NOT NULL GROUP BY step ORDER BY min(specs.rowid)",
        low=low,
        high=high,
    )
    return {"items": list(rows), "next": next}


def _stopped_by(limit: str) -> str:
    """SQL for whether an attempt passed this limit of its own, and the job is still not done."""
    cause = f"json_extract(detail, '$.cause') IS '{limit}'"
    return f"(state NOT IN ('done', 'dropped') AND verdict != 'suspect' AND {cause})"
