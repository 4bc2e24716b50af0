"""The parts that the live page and the report are made of."""

import base64
import time
from collections.abc import Iterable, Sized
from typing import Final
from xml.etree.ElementTree import Element

from pilotage.inspection.reasons import by_cause
from pilotage.ledger.queries.shapes import Allocation, Counts, Job, JobDetails, Step, Worker
from pilotage.ledger.reader import Reader
from pilotage.web import figures
from pilotage.web.markup import Content, section, table, tag

STATES: Final = ("done", "running", "waiting", "failed", "cancelled")
_LOG_BYTES = 2**16
_MOST_ROWS = 200


def tiles(values: Iterable[tuple[str, str]]) -> Element:
    return tag("div", *(tag("div", tag("b", v), name) for name, v in values), css="tiles")


def job_tiles(counts: Counts) -> list[tuple[str, str]]:
    return [(state, f"{counts[state]:,}") for state in STATES]


def _progress(counts: Counts) -> Element:
    total, parts, left = sum(counts[state] for state in STATES), [], 0.0
    for state in STATES:
        width = 100 * counts[state] / (total or 1)
        parts.append(tag("rect", x=f"{left:.2f}", width=f"{width:.2f}", height=1, css=state))
        left += width
    return tag("svg", *parts, viewBox="0 0 100 1", preserveAspectRatio="none", css="progress")


def steps(rows: list[Step]) -> Element:
    heads = ["Step", "Progress", *(f">{state.title()}" for state in STATES), ">Mean time"]
    lines: Iterable[list[Content]] = (
        [
            row["step"],
            _progress(row["jobs"]),
            *(f"{row['jobs'][state]:,}" for state in STATES),
            figures.seconds(row["duration"]),
        ]
        for row in rows[:_MOST_ROWS]
    )
    return section("Steps", table(heads, lines, "The run has no jobs yet."), _more(rows))


def _more(rows: Sized) -> Element | None:
    hidden = len(rows) - _MOST_ROWS
    return tag("p", f"and {hidden:,} more", css="quiet") if hidden > 0 else None


def _state(state: str) -> Element:
    return tag("span", tag("i", css=state), state, css="state")


def allocations(rows: list[Allocation]) -> Element:
    now = time.time()
    heads = ["Number", "Site", "Scheduler's id", "State", "Nodes", ">Queue wait", ">Held", "Why"]
    lines: Iterable[list[Content]] = (
        [
            row["number"],
            row["site"],
            row["id"],
            _state(row["state"]),
            ", ".join(row["nodes"]),
            figures.seconds(figures.queue_wait(row, now)),
            figures.seconds(row["started"] and (row["ended"] or now) - row["started"]),
            row["said"] + (f" (expected {row['expected']})" if row["expected"] else ""),
        ]
        for row in rows[:_MOST_ROWS]
    )
    return section("Allocations", table(heads, lines, "None."), _more(rows))


def workers(rows: list[Worker]) -> Element:
    heads = ["Node", "State", ">Cores", ">Memory", ">GPUs", "Python", "Connected by"]
    lines: Iterable[list[Content]] = (
        [
            row["node"],
            _state(row["state"]),
            row["cores"],
            figures.size(row["memory"]),
            row["gpus"],
            row["python"],
            row["transport"],
        ]
        for row in rows[:_MOST_ROWS]
    )
    return section("Workers", table(heads, lines, "None at present."), _more(rows))


def failures(reader: Reader) -> Element | None:
    rows = [group for group, _ in by_cause(reader.items("failures"))]
    lines: Iterable[list[Content]] = (
        [row["step"], f"{row['count']:,}", row["jobs"][0], row["summary"]]
        for row in rows[:_MOST_ROWS]
    )
    heads = ["Step", ">Jobs", ">First job", "Its cause"]
    return section("Failures", table(heads, lines, ""), _more(rows)) if rows else None


def jobs(rows: list[Job]) -> list[Element]:
    """Rows for the page's table, which grows as the search goes on."""
    return [
        tag(
            "tr",
            tag("td", tag("button", row["id"], data_job=row["id"])),
            *(tag("td", cell) for cell in (row["step"], row["name"], _state(row["state"]))),
            tag("td", row["node"]),
            tag("td", figures.seconds(row["duration"]), css="number"),
            tag("td", row["summary"]),
        )
        for row in rows
    ]


def job_details(reader: Reader, job: JobDetails) -> Element:
    heads = ["Attempt", "Node", "Verdict", ">Time", ">Peak memory", "Why"]
    lines: Iterable[list[Content]] = (
        [
            attempt["attempt"],
            attempt["node"],
            attempt["verdict"],
            figures.seconds(attempt["duration"]),
            figures.size(attempt["peak"]),
            attempt["summary"],
        ]
        for attempt in job["attempts"]
    )
    waits = ", ".join(f"{other['id']} ({other['step']})" for other in job["waits_on"])
    raised = job["attempts"][-1]["traceback"] if job["attempts"] and not job["command"] else None
    return section(
        f"Job {job['id']}: {job['step']} {job['name'] or ''}",
        tag("p", _state(job["state"]), f" It waits for {waits}." if waits else None),
        tag("pre", job["command"]) if job["command"] else None,
        table(heads, lines, "No attempt has ended yet."),
        tag("pre", raised) if raised else None,
        *_log(reader, job["id"], 1, "Output"),
        *_log(reader, job["id"], 2, "Error output"),
    )


def _log(reader: Reader, job: int, stream: int, title: str) -> list[Element]:
    printed = reader.query("output", job=job, stream=stream, offset=-_LOG_BYTES)
    if not printed["size"]:
        return []
    text = base64.b64decode(printed["data"]).decode(errors="replace")
    cut = " (its end; pilotage logs has it all)" if printed["size"] > _LOG_BYTES else ""
    return [tag("h3", title + cut), tag("pre", text, css="log")]
