"""The steps of a run's pipeline file. The ledger itself knows a step only once it has jobs."""

from pilotage.ledger.pages import Query
from pilotage.pipeline import source
from pilotage.pipeline.model import COMMANDS, Step


def _steps(query: Query, begun: list[str]) -> dict[str, Step]:
    # A command list has no other step, and its text can be huge.
    pipeline = None if begun == [COMMANDS] else source.remembered(query("facts"))
    return pipeline.steps if pipeline else {}


def unstarted(query: Query) -> dict[str, Step]:
    begun = [row["step"] for row in query("steps")]
    return {name: step for name, step in _steps(query, begun).items() if name not in begun}


def with_earlier(query: Query, name: str) -> set[str]:
    """The step and all those before it. The step may get more jobs while any of them has work."""
    found = {name}
    for step in reversed(_steps(query, [row["step"] for row in query("steps")]).values()):
        if step.name in found:
            found.update(step.dependencies)
    return found


def no_jobs_yet(step: Step) -> str:
    waits = f" It comes after {', '.join(step.dependencies)}." if step.dependencies else ""
    return f'The step "{step.name}" has no jobs yet.{waits}'
