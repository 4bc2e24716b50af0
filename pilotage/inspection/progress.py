"""How far each step of a run has come, counting the jobs and steps that have not started."""

from typing import NamedTuple

from pilotage.inspection import pipeline_steps
from pilotage.inspection.wording import some
from pilotage.ledger.pages import Query
from pilotage.ledger.queries.shapes import Counts


class StepProgress(NamedTuple):
    name: str
    jobs: Counts
    total: int  # With the jobs that are still to come. Zero if their number is not known yet.
    after: list[str]  # The steps that it waits for.
    why: str  # Why some of its jobs have not started, if they wait for no node.
    duration: float | None

    @property
    def finished(self) -> bool:
        return 0 < self.total == self.jobs["done"] and not self.why


def of_steps(query: Query) -> list[StepProgress]:
    rows = {row["step"]: row for row in query("steps")}
    planned = pipeline_steps._steps(query, list(rows))
    found: dict[str, StepProgress] = {}
    for name in planned or rows:
        row, step = rows.get(name), planned.get(name)
        jobs = row["jobs"] if row else Counts(waiting=0, running=0, done=0, failed=0, cancelled=0)
        known = sum(jobs.values())  # type: ignore[arg-type]
        total = max(known, found[step.follows].total) if step and step.follows else known
        after = list(step.dependencies) if step else []
        why = _why([found[other] for other in after]) if total > known or not known else ""
        found[name] = StepProgress(name, jobs, total, after, why, row and row["duration"])
    return list(found.values())


def _why(before: list[StepProgress]) -> str:
    if failed := [step.name for step in before if step.jobs["failed"] or step.jobs["cancelled"]]:
        return f"Jobs of {some(failed)} failed or were cancelled."
    if inherited := next((step.why for step in before if step.why.startswith("Jobs of")), ""):
        return inherited
    if unfinished := [step.name for step in before if not step.finished]:
        return f"It waits for {some(unfinished)}."
    return "It has not started."
