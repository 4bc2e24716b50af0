"""Queries about jobs. One job is named by its `id`, its `key` in hex, or its `name`."""

import unicodedata
from base64 import b64encode
from collections.abc import Callable
from typing import Any

from pilotage.ledger import named
from pilotage.ledger import output as packs
from pilotage.ledger.database import from_json, scalar, select_in, storable
from pilotage.ledger.keys import look_up
from pilotage.ledger.queries.history import ATTEMPTS, describe
from pilotage.ledger.queries.paging import ROWS, SHOWN_STATE, Source, page, window
from pilotage.ledger.queries.provenance import recipes
from pilotage.ledger.queries.shapes import Job, JobDetails, Page, Printed, Result
from pilotage.ledger.snapshot import dependencies
from pilotage.wire.messages import GROUP, Spec

_DEPENDENCIES = 5000
_SAMPLES = 10
_PRINTED = 2**20

_LAST = "SELECT max(id) FROM outcomes WHERE job = jobs.id"
_SUCCESS = "verdict = 'done' AND worker NOT NULL"  # Without a worker, it only records a reuse.

# CROSS JOIN fixes the order, so that a filter on the state or the step reads no definition.
_JOBS = f"""
    SELECT jobs.id, lower(hex(key)) AS key, step, {SHOWN_STATE} AS state, jobs.attempt,
        coalesce(jobs.worker, outcomes.worker) AS worker, node, changed / 1e6 AS changed,
        start / 1e6 AS start, duration / 1e6 AS duration, peak, detail, cores * nodes AS all_cores,
        json_extract(extra, '$.name', '$.stamp') AS labels,
        EXISTS (SELECT 1 FROM output WHERE output.job = jobs.id) AS printed
    FROM jobs CROSS JOIN specs ON specs.id = spec CROSS JOIN definitions ON definitions.id = jobs.id
    LEFT JOIN outcomes ON jobs.state IN ('done', 'failed', 'cancelled', 'dropped')
        AND outcomes.id = coalesce(
            CASE WHEN jobs.state IN ('done', 'dropped') THEN ({_LAST} AND {_SUCCESS}) END,
            ({_LAST}))
    LEFT JOIN workers ON workers.id = coalesce(jobs.worker, outcomes.worker)"""


def _finish(row: Any) -> Any:
    detail = from_json(row.pop("detail")) or {}
    row.update(cause=detail.get("cause"), summary=detail.get("summary"), why=detail.get("why"))
    # These come as JSON, since a name made from a file's may not be valid UTF-8.
    row["name"], row["stamp"] = from_json(row.pop("labels")) or (None, None)
    row["outputs"], row["printed"] = detail.get("outputs", []), bool(row["printed"])
    return row


def _one(source: Source, job: int) -> Any:
    rows = list(source.rows(f"{_JOBS} WHERE jobs.id = :job", job=job))
    return _finish(rows[0]) if rows else None


def jobs(
    source: Source,
    step: str | None = None,
    state: str | None = None,
    name: str | None = None,
    search: str | None = None,
    printed: bool = False,
    since: int | None = None,
    after: int = 0,
    limit: int = ROWS,
    backwards: bool = False,
) -> Page[Job]:
    """Jobs in order of id. `search` is the id, or a part of STEP:NAME in any case.

    `printed` keeps those that have output or have failed, and `since` those that are running or
    have ended an attempt after the one with that id.
    """
    low, high, next = window(source, "jobs", after, backwards, 2**62 if name is not None else 0)
    filters = {
        "step = :step": step,
        f"{SHOWN_STATE} = :state": state,
        "jobs.id IN (SELECT id FROM definitions WHERE name = :name)": name,
        "(matches(step, name) OR CAST(jobs.id AS TEXT) = :search)": search or None,
        "(jobs.state = 'failed' OR EXISTS (SELECT 1 FROM output WHERE job = jobs.id))": (
            printed or None
        ),
        "(jobs.state = 'running' OR EXISTS "
        "(SELECT 1 FROM outcomes AS ended WHERE job = jobs.id AND ended.id > :since))": since,
    }
    texts = {"step": step, "state": state, "name": name, "search": search}
    values = {key: text and storable(str(text)) for key, text in texts.items()}
    if not _any_jobs(source, values["step"], values["state"]):
        return {"items": [], "next": None}
    if search:
        source.db.create_function("matches", 2, _matcher(str(search)))
    wanted = "".join(f" AND {test}" for test, value in filters.items() if value is not None)
    rows = source.rows(
        f"{_JOBS} WHERE jobs.id BETWEEN :low AND :high AND step != '' AND jobs.state != 'dropped' "
        f"{wanted} "
        f"ORDER BY jobs.id {'DESC' if backwards else ''}",
        low=low,
        high=high,
        since=since,
        **values,
    )
    found = page(rows, limit, next)
    return {"items": list(map(_finish, found["items"])), "next": found["next"]}


def _matcher(search: str) -> Callable[[str, str | None], bool]:
    """SQLite's own `lower` knows only the English alphabet."""

    def folded(text: str) -> str:
        return unicodedata.normalize("NFKC", text).casefold()

    whole = folded(search)
    of_step, colon, of_name = whole.partition(":")

    def matches(step: str, name: str | None) -> bool:
        step, name = folded(step), folded(name or "")
        if colon and of_step in step and of_name.strip() in name:
            return True
        return whole in f"{step}:{name}"

    return matches


def _any_jobs(source: Source, step: str | None, state: str | None) -> bool:
    """Whether the counts have any such job. If not, the table of jobs need not be searched."""
    sql = (
        "SELECT sum(jobs) FROM counts AS jobs "
        f"WHERE (?1 IS NULL OR step = ?1) AND (?2 IS NULL OR {SHOWN_STATE} = ?2)"
    )
    return (step is None and state is None) or scalar(source.db, sql, step, state) > 0


def _identify(source: Source, id: int | None, key: str | None, name: str | None) -> int:
    """A job's id, or 0 if there is none. A name that jobs share means the newest of them."""
    if id is not None:
        return id if 0 < id < 2**63 else 0
    if key is not None:
        return max(look_up(source.db, [bytes.fromhex(key)]).values(), default=0)
    if name is None:
        raise TypeError("give an id, a key or a name")
    sql = (
        "SELECT max(id) FROM definitions JOIN jobs USING (id) WHERE name = ? AND state != 'dropped'"
    )
    return scalar(source.db, sql, storable(str(name)))


def job(
    source: Source, id: int | None = None, key: str | None = None, name: str | None = None
) -> JobDetails | None:
    id = _identify(source, id, key, name)
    row = _one(source, id)
    if row is None or row["step"] == GROUP:
        return None
    extra, fields = source.db.execute(
        "SELECT extra, fields FROM definitions CROSS JOIN jobs USING (id) "
        "CROSS JOIN specs ON specs.id = spec WHERE jobs.id = ?",
        (id,),
    ).fetchone()
    spec = named.load(Spec, fields)
    sql = (
        "SELECT coalesce(json_extract(tally, '$.why'), json_extract(record, '$.why')) "
        "FROM jobs LEFT JOIN begun ON job = id WHERE id = ? AND state != 'done'"
    )
    why = source.db.execute(sql, (id,)).fetchone()
    ended = source.rows(f"{ATTEMPTS} WHERE job = :id ORDER BY outcomes.id DESC LIMIT 100", id=id)
    undone = _undone(source, dependencies(extra)[-_DEPENDENCIES:])
    streams = source.rows(
        "SELECT attempt, stream, max(start + size) AS size FROM output WHERE job = :id "
        "GROUP BY attempt, stream",
        id=id,
    )
    details: JobDetails = row | {
        **recipes(source, [id])[0],
        "why": why[0] if why and why[0] else row["why"],
        **{field: getattr(spec, field) for field in ("cores", "memory", "gpus", "nodes", "time")},
        "attempts": [describe(attempt, traceback=True) for attempt in ended][::-1],
        "waits_on": [_one(source, other) for other in undone[:_SAMPLES]],
        "waits_on_count": len(undone),
        "streams": list(streams),
    }
    return details


def _undone(source: Source, keys: list[bytes]) -> list[int]:
    """A group of jobs is replaced by its members."""
    sql = (
        "SELECT jobs.id, step, CASE WHEN step = '' THEN extra END FROM jobs "
        "CROSS JOIN specs ON specs.id = spec CROSS JOIN definitions ON definitions.id = jobs.id "
        "WHERE jobs.id IN ({}) AND state NOT IN ('done', 'dropped')"
    )
    found: set[int] = set()
    while keys:
        rows = list(select_in(source.db, sql, list(look_up(source.db, keys).values())))
        found.update(job for job, step, _ in rows if step != GROUP)
        keys = [key for *_, extra in rows if extra for key in dependencies(extra)][-_DEPENDENCIES:]
    return sorted(found)


def result(
    source: Source, id: int | None = None, key: str | None = None, name: str | None = None
) -> Result | None:
    id = _identify(source, id, key, name)
    row = source.db.execute(
        f"SELECT {SHOWN_STATE}, jobs.attempt, result, detail FROM jobs "
        "LEFT JOIN outcomes ON jobs.state IN ('done', 'failed', 'cancelled') "
        "AND outcomes.id = (SELECT max(id) FROM outcomes WHERE job = jobs.id) WHERE jobs.id = ?",
        (id,),
    ).fetchone()
    if row is None:
        return None
    state, attempt, packed, detail = row
    text = None if packed is None else b64encode(packed).decode()
    return Result(job=id, state=state, attempt=attempt, result=text, detail=from_json(detail))


def output(
    source: Source,
    job: int,
    attempt: int | None = None,
    stream: int = 1,
    offset: int = 0,
    limit: int = _PRINTED,
) -> Printed:
    """What an attempt printed, by default the latest. A negative offset counts from the end."""
    db = source.db
    sql = f"SELECT {SHOWN_STATE}, attempt FROM jobs WHERE id = ?"
    state, current = db.execute(sql, (job,)).fetchone() or (None, 0)
    if attempt is None:
        attempt = max(
            current if state == "running" else 0,
            scalar(db, "SELECT max(attempt) FROM output WHERE job = ?", job),
            scalar(db, "SELECT max(attempt) FROM outcomes WHERE job = ? AND worker NOT NULL", job),
        )
    size = scalar(
        db,
        "SELECT start + size FROM output WHERE job = ? AND attempt = ? AND stream = ? "
        "ORDER BY start DESC LIMIT 1",
        *(job, attempt, stream),
    )
    start = max(0, size + offset) if offset < 0 else offset
    data, next = packs.read(db, source.layout, (job, attempt, stream), start, min(limit, _PRINTED))
    return Printed(
        attempt=attempt, data=b64encode(data).decode(), next=next, size=size, state=state
    )
