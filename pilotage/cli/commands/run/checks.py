"""What is checked before a pipeline is handed over, so that a mistake changes nothing."""

import contextlib
import functools
import gc
import os
import time
from collections.abc import Iterator, Mapping
from typing import Any

from pilotage.base.errors import DataError
from pilotage.cli.commands import recorded
from pilotage.ledger import relocation
from pilotage.ledger.pages import Query
from pilotage.pipeline import source
from pilotage.pipeline.graph import Stage
from pilotage.pipeline.linking import stage_of
from pilotage.pipeline.model import Pipeline
from pilotage.planner import forecast, format1
from pilotage.planner.forecast import Decision
from pilotage.planner.plan import Plan
from pilotage.planner.request import Request
from pilotage.rundir.layout import Layout
from pilotage.site import Site
from pilotage.wire.messages import REMADE, Spec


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
            gc.collect()  # The command may now watch for days, and needs none of that graph.
    gc.enable()


def foresee(plan: Plan) -> dict[Stage, list[Decision]]:
    """By step, the jobs that would run. Steps get their items for as long as all is reused."""
    running: dict[Stage, list[Decision]] = {}
    while True:
        for nodes, decisions in plan.decide(plan.advance()[0]):
            for node in nodes:
                if node.stage and node.state in (forecast.REUSED, forecast.ACCEPTED):
                    node.stage.done += 1
            for decision in decisions:
                if decision.node.stage and decision.node.state in (forecast.RUNS, forecast.MAY_RUN):
                    running.setdefault(decision.node.stage, []).append(decision)
        if not plan.workflow.can_advance:
            break
    readers = [each.node for decisions in running.values() for each in decisions]
    for node in plan.remade_for(readers):
        running.setdefault(stage_of(node), []).append(Decision(node, REMADE))
    return running


def find_misfit(root: str, pipeline: Pipeline, request: Request, sites: list[Site]) -> str:
    """What to say if a job that would run is too large for every site. Otherwise it is empty."""
    demanding = [step for step in pipeline.steps.values() if step.options or step.varying]
    if not demanding:
        return ""
    from pilotage.dispatch.core.pools import routing

    @functools.cache
    def misfit(step: str, *options: tuple[str, Any]) -> str:
        return routing.misfit(sites, Spec("", "", step, shell=True, **dict(options)))

    if not any(step.varying or misfit(step.name, *step.options.items()) for step in demanding):
        return ""
    with reading(root) as query:
        plan = rehearsal(root, pipeline, request, query)
        running = foresee(plan)
    unknown = plan.unfinished_steps()
    for name, stage in plan.workflow.stages.items():
        needs = [stage.step.options] if not stage.ready and name in unknown else []
        if recipe := stage.recipe:
            needs += [recipe.options(each.node.item) for each in running.get(stage, ())]
        for options in needs:
            if problem := misfit(name, *options.items()):
                return f"{pipeline.path}: steps.{name}: {problem} Nothing has run."
    return ""
