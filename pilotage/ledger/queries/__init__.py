"""Named reads of a ledger, with JSON arguments and JSON answers, whose types are in `shapes`.

They run in the dispatcher's loop, so each does bounded work. One that takes `after` answers with a
`Page`: ask again with `after=page["next"]` until that is None, even when a page has no items.
"""

from collections.abc import Callable
from typing import Any

from pilotage.ledger.errors import QueryError
from pilotage.ledger.queries import (
    calls,
    history,
    jobs,
    overview,
    plans,
    provenance,
    scripts,
    unused,
)
from pilotage.ledger.queries.paging import Source

__all__ = ["Source", "run"]

_QUERIES: dict[str, Callable[..., Any]] = {
    "status": overview.status,
    "steps": overview.steps,
    "facts": overview.facts,
    "sites": overview.sites,
    "allocations": overview.allocations,
    "workers": overview.workers,
    "notices": overview.notices,
    "jobs": jobs.jobs,
    "job": jobs.job,
    "result": jobs.result,
    "calls": calls.calls,
    "spec": calls.spec,
    "output": jobs.output,
    "recipes": provenance.recipes,
    "setting": provenance.setting,
    "directories": provenance.directories,
    "maker": provenance.maker,
    "attempts": history.attempts,
    "failures": history.failures,
    "load": history.load,
    "unused": unused.unused,
    "later_files": scripts.later_files,
    "leftovers": scripts.leftovers,
    "read_too_early": scripts.read_too_early,
    "outdated_readers": scripts.outdated_readers,
    "usage": history.usage,
    "planned": plans.planned,
    "traces": plans.traces,
    "written": plans.written,
    "killed": plans.killed,
    "unclaimed": plans.unclaimed,
    "doubtful": plans.doubtful,
    "left_behind": plans.left_behind,
    "last_rewrite": plans.last_rewrite,
    "ran": plans.ran,
    "of_format_1": plans.of_format_1,
    "with_inputs_of_format_1": plans.with_inputs_of_format_1,
    "waits": lambda source, job=None: [],  # Only a dispatcher knows, and it answers this itself.
}


def run(source: Source, name: str, arguments: dict[str, Any]) -> Any:
    if name not in _QUERIES:
        raise QueryError(f"There is no query {name!r}. There are: {', '.join(_QUERIES)}.")
    try:
        return _QUERIES[name](source, **arguments)
    except (TypeError, ValueError, OverflowError) as error:
        raise QueryError(f"Wrong arguments for the query {name!r}: {error}") from error
