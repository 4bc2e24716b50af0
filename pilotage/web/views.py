"""The summary of a run, its allocations and its workers, for the live page and the report."""

import time
from collections.abc import Iterable
from typing import Final
from xml.etree.ElementTree import Element

from pilotage.inspection import advice, ending, reasons
from pilotage.inspection.progress import StepProgress
from pilotage.inspection.wording import some
from pilotage.ledger.pages import Query
from pilotage.ledger.queries.shapes import Allocation, Counts, Status, Worker
from pilotage.web import figures
from pilotage.web.markup import Content, section, table, tag

STATES: Final = ("done", "running", "waiting", "failed", "cancelled")


def tiles(values: Iterable[tuple[str, str]]) -> Element:
    return tag(
        "div", *(tag("div", tag("b", v), name, data_key=name) for name, v in values), css="tiles"
    )


def job_tiles(counts: Counts, *, dispatched: bool) -> list[tuple[str, str]]:
    return [
        (state_name(state, dispatched), f"{counts[state]:,}")
        for state in STATES
        if counts[state] or state == "done"
    ]


def state_name(state: str, dispatched: bool) -> str:
    """Without a dispatcher nobody hears of a job's end, so it may not be running any more."""
    return "last seen running" if state == "running" and not dispatched else state


def notice(
    query: Query, root: str, steps: list[StepProgress], *, dispatched: bool
) -> Element | None:
    """Why the run is not getting on, and what to type. None while all is well."""
    status: Status = query("status")
    jobs, lines = status["jobs"], []
    if not dispatched or not jobs["running"]:
        lines += reasons.waiting(query, dispatched=dispatched)
    stopped = not dispatched or ending.of_plan(query)
    if stopped and (short := [step.name for step in steps if not step.finished]):
        lines.insert(0, f"The run has stopped with unfinished steps: {some(short)}.")
    lines += ending.mistakes(query) + advice.next_step(query, root, dispatched=dispatched)
    return tag("pre", "\n".join(lines), css="notice", data_key="notice") if lines else None


def badge(state: str, dispatched: bool = True) -> Element:
    return tag("span", tag("i", css=state), state_name(state, dispatched), css="state")


def allocations(rows: list[Allocation]) -> Element:
    now = time.time()
    heads = ["Number", "Site", "Scheduler's id", "State", "Nodes", ">Queue wait", ">Held", "Why"]
    lines: Iterable[list[Content]] = (
        [
            row["number"],
            row["site"],
            row["id"],
            badge(row["state"]),
            ", ".join(row["nodes"]),
            figures.seconds(figures.queue_wait(row, now)),
            figures.seconds(row["started"] and (row["ended"] or now) - row["started"]),
            row["said"] + (f" (expected {row['expected']})" if row["expected"] else ""),
        ]
        for row in rows
    )
    return section("Allocations", table(heads, lines, "None."))


def workers(rows: list[Worker]) -> Element:
    heads = ["Node", "State", ">Cores", ">Memory", ">GPUs", "Python", "Connected by"]
    lines: Iterable[list[Content]] = (
        [
            row["node"],
            badge(row["state"]),
            row["cores"],
            figures.size(row["memory"]),
            row["gpus"],
            row["python"],
            row["transport"],
        ]
        for row in rows
    )
    return section("Workers", table(heads, lines, "None at present."))
