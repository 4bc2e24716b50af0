"""Queries about what a script's calls were given."""

from base64 import b64encode
from typing import Any, TypedDict

from pilotage.ledger.database import from_json, scalar
from pilotage.ledger.queries.paging import ROWS, Source, page, window
from pilotage.ledger.queries.shapes import Page
from pilotage.wire.messages import Extra


class Call(TypedDict):
    id: int
    key: str
    spec: str
    payload: str  # In base 64.
    extra: Extra


def calls(source: Source, step: str, after: int = 0, limit: int = ROWS) -> Page[Call]:
    """A step's jobs, the newest first."""
    low, high, next = window(source, "jobs", after, backwards=True)
    rows = source.rows(
        "SELECT jobs.id, lower(hex(key)) AS key, spec, payload, extra "
        "FROM jobs CROSS JOIN specs ON specs.id = spec "
        "CROSS JOIN definitions ON definitions.id = jobs.id "
        "WHERE jobs.id BETWEEN :low AND :high AND step = :step ORDER BY jobs.id DESC",
        low=low,
        high=high,
        step=step,
    )
    return page(map(_call, rows), limit, next)


def _call(row: dict[str, Any]) -> dict[str, Any]:
    return row | {
        "payload": b64encode(row["payload"]).decode(),
        "extra": from_json(row["extra"]) or {},
    }


def spec(source: Source, id: str) -> str:
    """As `ledger.named` stores it."""
    return str(scalar(source.db, "SELECT fields FROM specs WHERE id = ?", id))
