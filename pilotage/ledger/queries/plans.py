"""What a pipeline's planner asks about earlier jobs. These answers are private to it."""

import time
from typing import Any

from pilotage.ledger.database import from_json, scalar, select_in
from pilotage.ledger.queries.paging import Source, window
from pilotage.ledger.snapshot import fact
from pilotage.ledger.traces import Traces
from pilotage.traces.judge import BARRIER_CHANGED
from pilotage.wire.messages import REMADE

_WINDOW = 10_000  # The planner waits for the first page, and its other queries for the current one.
_BY_DEPENDENCY = (
    "'dependency' = (SELECT json_extract(detail, '$.cause') FROM outcomes WHERE job = jobs.id "
    "ORDER BY outcomes.id DESC LIMIT 1)"
)
# A time in the future only shows that another host's clock is ahead.
_LETTER = f"""CASE state
    WHEN 'done' THEN CASE WHEN changed BETWEEN :began AND :now THEN 'D' ELSE 'd' END
    WHEN 'dropped' THEN 'x' WHEN 'waiting' THEN 'w' WHEN 'leased' THEN 'r' WHEN 'running' THEN 'r'
    ELSE CASE WHEN {_BY_DEPENDENCY} THEN 'w'
        WHEN changed < :retry OR :retry AND changed > :now THEN 'w' ELSE 'f' END END"""
_PLANNED = """FROM jobs CROSS JOIN specs ON specs.id = spec
    CROSS JOIN definitions ON definitions.id = jobs.id LEFT JOIN traces ON traces.job = jobs.id
    WHERE jobs.id BETWEEN :low AND :high AND planned"""


def planned(
    source: Source, began: float, retry: float, named: list[str], after: int = 0
) -> dict[str, Any]:
    """A pipeline's jobs, as one text for each step, since there may be millions.

    A job is its key, a letter, its id, a space and its trace's summary. The letter is `d` if it is
    done, `D` if that was after `began`, `r` if it is leased, `x` if it is dropped, `f` if it has
    failed and is not to be tried again, and `w` for any other. What failed before `retry` is.
    """
    low, high, next = window(source, "jobs", after, False, _WINDOW)
    values = {"low": low, "high": high, "began": began * 1e6, "retry": retry * 1e6}
    values["now"] = time.time_ns() // 1000
    rows = source.db.execute(
        f"SELECT step, group_concat(lower(hex(key)) || {_LETTER} || jobs.id || ' ' || "
        f"coalesce(summary, '')) {_PLANNED} GROUP BY step",
        values,
    )
    steps = dict(rows)
    names: dict[int, str] = {}
    for step in set(named) & steps.keys():
        sql = f"SELECT jobs.id, coalesce(name, '') {_PLANNED} AND step = :step"
        names.update(source.db.execute(sql, values | {"step": step}))
    return {"steps": steps, "names": list(names.items()), "next": next}


def of_format_1(source: Source, after: int = 0) -> dict[str, Any]:
    """A pipeline's jobs in an upgraded run: id, step, name, state, attempt, stamp, outputs."""
    if not fact(source.db, "format 1"):
        return {"items": [], "next": None}
    low, high, next = window(source, "jobs", after, False)
    rows = source.db.execute(
        "SELECT jobs.id, step, coalesce(name, ''), state, attempt, json_extract(extra, '$.stamp'), "
        "(SELECT json_extract(detail, '$.outputs') FROM outcomes WHERE job = jobs.id "
        f"ORDER BY outcomes.id DESC LIMIT 1) {_PLANNED} AND state != 'dropped'",
        {"low": low, "high": high},
    )
    return {"items": [[*row[:-1], from_json(row[-1]) or []] for row in rows], "next": next}


def traces(source: Source, jobs: list[int]) -> list[Any]:
    """For each job that has a trace: its id, the trace, and the outputs that others wrote."""
    store = Traces(source.db)
    return [[job, trace, store.taken(job, trace)] for job, trace in store.of(jobs).items()]


def written(source: Source, paths: list[str]) -> list[Any]:
    """Those of the files that a pipeline's job wrote, as rows of `ledger.traces.Written`."""
    store = Traces(source.db)
    rows = store.at(paths)
    sql = "SELECT jobs.id FROM jobs JOIN specs ON specs.id = spec WHERE planned AND jobs.id IN ({})"
    ours = {job for (job,) in select_in(source.db, sql, list({row.job for row in rows}))}
    return [row for row in rows if row.job in ours]


def killed(source: Source) -> list[Any]:
    """Rows of `ledger.traces.Killed`."""
    return Traces(source.db).killed()


def unclaimed(source: Source, files: list[list[Any]]) -> list[str]:
    """Of these [path, time, killed job], the paths that are not plainly another job's."""
    shared = Traces(source.db).shared
    return [path for path, time, job in files if not shared.is_a_neighbours(path, time, job)]


def doubtful(source: Source) -> list[Any]:
    return Traces(source.db).doubtful()


def left_behind(source: Source) -> dict[str, list[Any]]:
    """Dropped jobs' own files, and the files in shared outputs that no job may stand for."""
    store = Traces(source.db)
    return {"dropped": list(store.of_dropped_jobs()), "shared": store.shared.doubts(())}


def last_rewrite(source: Source, since: int) -> int:
    """The last attempt since that one to have remade files which later jobs change, or 0."""
    sql = (
        "SELECT max(outcomes.id) FROM outcomes CROSS JOIN definitions ON definitions.id = job "
        """WHERE outcomes.id > ? AND instr(detail, ?) AND instr(extra, '"replaced":')"""
    )
    return scalar(source.db, sql, since, REMADE)


def ran(source: Source, since: int) -> dict[str, list[int]]:
    """By step: how many jobs have run to their end since that attempt, and how many for `after`."""
    rows = source.db.execute(
        "SELECT step, count(DISTINCT job), total(instr(detail, ?) > 0) FROM outcomes "
        "CROSS JOIN jobs ON jobs.id = job CROSS JOIN specs ON specs.id = spec "
        "WHERE outcomes.id > ? AND verdict = 'done' AND outcomes.worker NOT NULL AND planned "
        "AND state = 'done' GROUP BY step",
        (BARRIER_CHANGED, since),
    )
    return {step: [count, int(behind)] for step, count, behind in rows}


def with_inputs_of_format_1(source: Source) -> dict[str, Any]:
    """For a script: the keys that format 1 made from files' times, and what stands for them now."""
    facts = dict(
        source.db.execute("SELECT * FROM facts WHERE name GLOB 'key *' OR name = 'format 1'")
    )
    last = int(from_json(facts.pop("format 1", None)) or 0)
    rows = source.db.execute(
        "SELECT lower(hex(key)) FROM definitions WHERE id <= ? AND instr(extra, '\"inputs\"')",
        (last,),
    )
    aliases = {name[4:]: from_json(value) for name, value in facts.items()}
    return {"keys": [key for (key,) in rows], "aliases": aliases}
