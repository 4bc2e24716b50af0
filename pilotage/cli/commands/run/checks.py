"""What is checked before a pipeline is handed over, so that a mistake changes nothing."""

import contextlib
import gc
import os
import time
from collections.abc import Iterator, Mapping

from pilotage.base.errors import DataError
from pilotage.cli.commands import recorded
from pilotage.ledger import relocation
from pilotage.ledger.pages import Query
from pilotage.pipeline import source
from pilotage.pipeline.model import Pipeline
from pilotage.planner import format1
from pilotage.planner.plan import Plan
from pilotage.planner.request import Request
from pilotage.rundir.layout import Layout


@contextlib.contextmanager
def reading(root: str) -> Iterator[Query | None]:
    """None for a run that does not exist yet."""
    if os.path.exists(Layout(root).identity):
        with recorded.reading(root) as query:
            yield query
    else:
        yield None


def moved(root: str, facts: Mapping[str, str], path: str) -> str:
    """Where a path that the run recorded is now, if the project was moved or copied."""
    move = relocation.mover(Layout(root), facts)
    return move(path) if move else path


def check_owner(root: str, pipeline: Pipeline, facts: Mapping[str, str]) -> None:
    """Two pipelines in one run would take each other's jobs for outdated ones."""
    earlier = moved(root, facts, source.remembered_path(facts) or "")
    if earlier == pipeline.path or not os.path.exists(earlier):
        return
    # With another stem in the same folder, it can only have come here by --run.
    same_stem = os.path.splitext(earlier)[0] == os.path.splitext(pipeline.path)[0]
    if same_stem or os.path.dirname(earlier) != pipeline.directory:
        raise DataError(
            f"The run {root} belongs to {earlier}. Give {pipeline.path} a run of its own "
            "with --run."
        )


def rehearsal(root: str, pipeline: Pipeline, request: Request, query: Query | None) -> Plan:
    """A plan that changes no file, with what the run has done so far."""
    gc.disable()  # It is one large graph of small objects.
    plan = Plan(pipeline, root, request, query, acts=False)
    now = time.time()
    plan.load(now, now * request.retry, format1.load(query) if query else [])
    return plan


def check(root: str, pipeline: Pipeline, request: Request) -> None:
    """Raises DataError for any mistake that shows before a job has run.

    The planner finds the same, so this is left out where it could only repeat the last run's.
    """
    with reading(root) as query:
        facts = query("facts") if query else {}
        check_owner(root, pipeline, facts)
        if not source.is_remembered(pipeline, facts) or any(request[1:]):
            rehearsal(root, pipeline, request, query).advance()
