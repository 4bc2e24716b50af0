"""The summary that `status` and `watch` show, as data and as lines of text."""

from typing import Any

from pilotage.cli.display import batch
from pilotage.cli.display.terminal import table
from pilotage.inspection import advice, ending, pipeline_steps, reasons, wording
from pilotage.ledger.pages import Query
from pilotage.ledger.reader import Reader

State = dict[str, Any]

_STATES = ("waiting", "running", "done", "failed", "cancelled")
_ALLOCATIONS = 10
_BAR = 20
_SHORTEST_BAR = 5


def gather(reader: Reader) -> State:
    # The dispatcher is asked for first, so that if there is none the counts are final.
    dispatcher = reader.dispatcher()
    status = reader.query("status")
    return {
        "jobs": status["jobs"],
        "steps": reader.query("steps"),
        "allocations": status["allocations"],
        "workers": status["workers"],
        "cores": status["cores"],
        "dispatcher": dispatcher,
    }


def remarks(query: Query, root: str, state: State) -> list[str]:
    """What the counts do not show: steps without jobs, mistakes, and what to type next."""
    said = reasons.not_started(list(pipeline_steps.unstarted(query))) + ending.mistakes(query)
    if state["dispatcher"] is None and (job := batch.awaited_job(root)):
        return [*said, job]
    return said + advice.next_step(query, root, dispatched=state["dispatcher"] is not None)


def _time_left(step: State) -> float | None:
    unfinished = step["jobs"]["waiting"] + step["jobs"]["running"]
    return unfinished / step["rate"] if unfinished and step["rate"] else None


def headline(state: State) -> str:
    line = ", ".join(f"{state['jobs'][name]:,} {name}" for name in _STATES)
    if state["dispatcher"] is None:
        return f"{line}; no dispatcher"
    left = max(filter(None, map(_time_left, state["steps"])), default=None)
    return f"{line}; about {wording.span(left)} left" if left else line


def lines(state: State, remarks: list[str], *, width: int = 0, marks: str = "━·") -> list[str]:
    """Each step gets a bar, drawn with the two `marks`, if `width` columns leave room for one."""
    dispatcher = state["dispatcher"]
    rows = [["step", *_STATES, "mean", "left"]]
    for step in state["steps"]:
        jobs, left = step["jobs"], _time_left(step) if dispatcher else None
        times = [wording.span(value) if value else "" for value in (step["duration"], left)]
        rows.append([step["step"][:40], *(f"{jobs[name]:,}" for name in _STATES), *times])
    if len(state["steps"]) != 1:
        rows.append(["all", *(f"{state['jobs'][name]:,}" for name in _STATES), "", ""])
    steps = table(rows)
    used = len(steps[0]) + 2
    if (length := min(_BAR, width - used)) >= _SHORTEST_BAR:
        for at, step in enumerate(state["steps"], 1):
            full = length * step["jobs"]["done"] // max(1, sum(step["jobs"].values()))
            steps[at] = steps[at].ljust(used) + marks[0] * full + marks[1] * (length - full)
    return [*steps, "", *_allocations(state["allocations"]), _dispatcher(state), *remarks]


def _allocations(allocations: list[State]) -> list[str]:
    if not allocations:
        return []
    rows = [["allocation", "site", "state", "nodes or reason"]]
    for each in allocations[:_ALLOCATIONS]:
        about = ",".join(each["nodes"]) or each["said"]
        rows.append([each["id"] or each["name"], each["site"], each["state"], about[:80]])
    more = len(allocations) - _ALLOCATIONS
    return [*table(rows, left=4), *([f"… and {more:,} more"] if more > 0 else []), ""]


def _dispatcher(state: State) -> str:
    if (holder := state["dispatcher"]) is None:
        return "No dispatcher."
    return (
        f"Dispatcher: process {holder['pid']} on {holder['host']}, with "
        f"{wording.count(state['cores'], 'core')} on {wording.count(state['workers'], 'worker')}."
    )
