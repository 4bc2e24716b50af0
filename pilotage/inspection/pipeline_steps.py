"""The steps of a run's pipeline. The ledger's counts know a step only once it has jobs."""

import json
from typing import NamedTuple

from pilotage.ledger.pages import Query
from pilotage.pipeline import source
from pilotage.pipeline.model import COMMANDS

FACT = "steps"


class Step(NamedTuple):
    """As the planner last saw it."""

    name: str
    after: list[str]  # The steps that it waits for, by `after`, `foreach` or their files.
    items: int | None = None  # None until they are known.
    mistake: str = ""


def steps(query: Query) -> dict[str, Step]:
    """In the order of the pipeline. A script's run has none."""
    if text := query("facts", names=[FACT]).get(FACT):
        return {
            name: Step(name, step["after"], step["jobs"], step.get("mistake", ""))
            for name, step in json.loads(text).items()
        }
    # No planner has seen the run yet. A command list has one step, and its text can be huge.
    is_list = [row["step"] for row in query("steps")] == [COMMANDS]
    pipeline = None if is_list else source.remembered(query("facts", names=[source.FACT]))
    found = pipeline.steps.values() if pipeline else ()
    return {step.name: Step(step.name, list(step.dependencies)) for step in found}


def unstarted(query: Query) -> dict[str, Step]:
    begun = {row["step"] for row in query("steps")}
    return {n: step for n, step in steps(query).items() if n not in begun and step.items != 0}


def with_earlier(query: Query, name: str) -> set[str]:
    """The step and all those before it. The step may get more jobs while any of them has work."""
    known, found, pending = steps(query), {name}, [name]
    while pending:
        step = known.get(pending.pop())
        pending += (more := set(step.after if step else ()) - found)
        found |= more
    return found


def no_jobs_yet(step: Step) -> str:
    waits = f" It comes after {', '.join(step.after)}." if step.after else ""
    return f'The step "{step.name}" has no jobs yet.{waits}'
