"""Queries about what jobs were given, and which of them made a file."""

import json
import os
from typing import TypedDict

from pilotage.ledger import relocation
from pilotage.ledger.database import from_json, select_in
from pilotage.ledger.queries.overview import facts
from pilotage.ledger.queries.paging import Source
from pilotage.wire.messages import Extra


class Recipe(TypedDict):
    id: int
    command: str | None  # None for a call.
    init: str
    container: str
    variables: dict[str, str]
    inputs: list[str]  # The files that it read. A pattern stands for many, or for those to come.


class Setting(TypedDict):
    directory: str
    environment: dict[str, str]
    extra: Extra


class Made(TypedDict):
    job: int
    path: str  # The file, or the folder around it that the job declared.
    size: int | None  # As the job left it. None if that was not recorded, and -1 for a folder.
    changed: int  # In nanoseconds since 1970.


def recipes(source: Source, ids: list[int]) -> list[Recipe]:
    """Of the first of these jobs, as many as fit into an answer."""
    sql = (
        "SELECT jobs.id, CASE WHEN json_extract(fields, '$.shell') THEN payload END, "
        "json_extract(extra, '$.inputs'), json_extract(trace, '$.inputs') FROM jobs "
        "CROSS JOIN specs ON specs.id = spec CROSS JOIN definitions ON definitions.id = jobs.id "
        "LEFT JOIN traces ON traces.job = jobs.id WHERE jobs.id IN ({}) ORDER BY jobs.id"
    )
    found, room = [], 2**21
    for job, payload, declared, read in select_in(source.db, sql, sorted(ids)):
        shell = json.loads(payload or "{}")
        listings = from_json(read) or dict.fromkeys(from_json(declared) or ())
        inputs = (
            path
            for pattern, listing in listings.items()
            for path in (listing if isinstance(listing, dict) else [pattern])
        )
        found.append(
            Recipe(
                id=job,
                command=shell.get("command"),
                init=shell.get("init", ""),
                container=shell.get("container", ""),
                variables=shell.get("variables", {}),
                inputs=list(dict.fromkeys(inputs)),
            )
        )
        if (room := room - len(payload or "") - len(read or declared or "")) < 0:
            break
    return found


def setting(source: Source, id: int) -> Setting:
    """Where a job runs. The environment is the submitter's whole one, so it may hold secrets."""
    text, extra = source.db.execute(
        "SELECT contexts.fields, extra FROM jobs CROSS JOIN definitions USING (id) "
        "CROSS JOIN specs ON specs.id = spec "
        "CROSS JOIN contexts ON contexts.id = json_extract(specs.fields, '$.context') "
        "WHERE jobs.id = ?",
        (id,),
    ).fetchone()
    context = json.loads(text)
    return Setting(
        directory=_mover(source)(context["directory"]),
        environment=context["environment"],
        extra=from_json(extra) or Extra(),
    )


def directories(source: Source) -> list[str]:
    """Those in which jobs have run, the latest first."""
    sql = "SELECT json_extract(fields, '$.directory', '$.id') FROM contexts ORDER BY rowid DESC"
    rows = source.db.execute(sql)
    return list(map(_mover(source), dict.fromkeys(json.loads(pair)[0] for (pair,) in rows)))


def _mover(source: Source) -> relocation.Mover:
    """A project that was moved or copied is recorded at its old place until its next run."""
    return relocation.mover(source.layout, facts(source, [relocation.FACT])) or str


def maker(source: Source, paths: list[str]) -> Made | None:
    """The job that last wrote the first of these paths that any job wrote."""
    for path in paths:
        sql = "SELECT job, state FROM files WHERE path = ?"
        for job, text in source.db.execute(sql, (os.fsencode(path),)).fetchall():
            size, changed, *_ = json.loads(text)
            return Made(job=job, path=path, size=size, changed=changed)
    return None
