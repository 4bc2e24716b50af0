"""How far each step of a run has come, counting the jobs and steps that have not started."""

import graphlib
from typing import NamedTuple, cast

from pilotage.inspection import pipeline_steps
from pilotage.inspection.wording import some
from pilotage.ledger.pages import Query
from pilotage.ledger.queries.shapes import Counts


class StepProgress(NamedTuple):
    name: str
    jobs: Counts
    total: int | None  # With the jobs that are still to come. None until their number is known.
    after: list[str]  # The steps that it waits for.
    why: str  # Why some of its jobs did not start, unless they only wait for a node.
    duration: float | None

    @property
    def finished(self) -> bool:
        return self.total == self.jobs["done"] and not self.why


def of_steps(query: Query) -> list[StepProgress]:
    """Each step comes after those that it waits for."""
    rows = {row["step"]: row for row in query("steps")}
    planned = pipeline_steps.steps(query)
    names = [*planned, *(name for name in rows if name not in planned)]
    found: dict[str, StepProgress] = {}
    for name in _in_order(names, planned):
        row, step = rows.get(name), planned.get(name) or pipeline_steps.Step(name, [])
        jobs = row["jobs"] if row else dict.fromkeys(Counts.__annotations__, 0)
        known = sum(jobs.values())
        total = max(known, step.items or 0) if known or step.items is not None else None
        before = [found[other] for other in step.after if other in found]
        why = _why(before) if total != known or jobs["cancelled"] else ""
        duration = row and row["duration"]
        found[name] = StepProgress(
            name, cast(Counts, jobs), total, step.after, step.mistake or why, duration
        )
    return list(found.values())


def _in_order(names: list[str], planned: dict[str, pipeline_steps.Step]) -> list[str]:
    graph = {name: planned[name].after if name in planned else [] for name in names}
    try:
        return list(graphlib.TopologicalSorter(graph).static_order())
    except graphlib.CycleError:  # Different jobs of two steps can read each other's files.
        return names


def _why(before: list[StepProgress]) -> str:
    if failed := [step.name for step in before if step.jobs["failed"]]:
        return f"Jobs of {some(failed)} failed."
    if inherited := next((step.why for step in before if step.why.startswith("Jobs of")), ""):
        return inherited
    if cancelled := [step.name for step in before if step.jobs["cancelled"]]:
        return f"Jobs of {some(cancelled)} were cancelled."
    unfinished = [step.name for step in before if not step.finished]
    return f"It waits for {some(unfinished)}." if unfinished else ""
