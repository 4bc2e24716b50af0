"""The live page's list of jobs, and its view of one job."""

import shlex
import time
from collections.abc import Iterable
from xml.etree.ElementTree import Element

from pilotage.inspection import causes, provenance
from pilotage.inspection.wording import clock, count, label
from pilotage.ledger.pages import Query
from pilotage.ledger.queries.shapes import Job, JobDetails
from pilotage.web import figures
from pilotage.web.markup import Content, frame, link, row_of, section, table, tag
from pilotage.web.views import STATES, badge

_HEADS = ("Job", "Step", "Name", "State", "Node", ">Time", "Why")
_LOG_BYTES = 2**16
_MOST_FILES = 20


def search() -> Element:
    hint = "Name, STEP:NAME or number"
    states = [tag("option", "any state", value=""), *(tag("option", state) for state in STATES)]
    return section(
        "Jobs",
        tag("input", id="search", type="search", placeholder=hint, aria_label="Search"),
        tag("select", *states, id="state", aria_label="State"),
        frame(_HEADS, tag("tbody", id="jobs")),
        tag("p", tag("span", id="found", css="quiet"), tag("button", "More", id="more", hidden="")),
    )


def row(job: Job, dispatched: bool) -> Element:
    state = badge(job["state"], dispatched)
    cells = [
        job["step"],
        job["name"],
        state,
        job["node"],
        _time(job, dispatched),
        job["summary"] or job["why"],
    ]
    return row_of(_HEADS, [link(job["id"], job=job["id"]), *cells])


def _time(job: Job, dispatched: bool) -> str:
    if job["state"] == "running" and dispatched:
        return f"{figures.seconds(max(1, int(time.time() - job['changed'])))} so far"
    return figures.seconds(job["duration"])


def details(query: Query, job: JobDetails, attempt: int | None, dispatched: bool) -> Element:
    """It shows what `attempt` printed, or else the latest attempt."""
    ran = [each for each in job["attempts"] if each["worker"]]
    running = [job["attempt"]] if job["state"] == "running" else []
    numbers = sorted({*(each["attempt"] for each in ran), *running})
    shown = attempt or max(numbers, default=0)
    raised = [each["traceback"] for each in ran if each["attempt"] == shown and not job["command"]]
    choices = [
        tag("b", number) if number == shown else link(number, job=job["id"], attempt=number)
        for number in numbers
    ]
    return tag(
        "div",
        tag("h2", f"J{label(job)[1:]}"),
        tag("p", badge(job["state"], dispatched), " ", _time(job, dispatched), data_key="state"),
        tag("pre", job["command"], data_key="command") if job["command"] else None,
        tag("p", "Logs of attempt ", *choices, css="attempts") if choices[1:] else None,
        *(tag("pre", text, data_key="traceback") for text in raised if text),
        _log(query, job["id"], shown, 2, "Error output"),
        _log(query, job["id"], shown, 1, "Output"),
        _facts(job),
        _attempts(job),
        data_key=job["id"],
    )


def _gpus(amount: float) -> str:
    if 0 < amount < 1:
        return f"{amount:g} of a GPU"
    return count(int(amount), "GPU") if amount else ""


def _facts(job: JobDetails) -> Element:
    needs = [count(job["cores"], "core"), figures.size(job["memory"])]
    needs += [
        _gpus(job["gpus"]),
        figures.seconds(job["time"] or None),
    ]
    facts = {
        "Waits for": list(map(label, job["waits_on"]))
        if job["state"] in ("waiting", "cancelled")
        else [],
        "Ran because": [job["why"]] if job["why"] else [],
        "Variables": [
            f"{name}={shlex.quote(text)}"
            for name, text in provenance.without_secrets(job["variables"]).items()
        ],
        "Inputs": job["inputs"],
        "Outputs": job["outputs"],
        "Asked for": [", ".join(filter(None, needs))],
    }
    parts = []
    for name, lines in facts.items():
        more = [f"and {len(lines) - _MOST_FILES:,} more"] if lines[_MOST_FILES:] else []
        parts += (
            [tag("dt", name), tag("dd", "\n".join(lines[:_MOST_FILES] + more))] if lines else []
        )
    return tag("dl", *parts)


def _attempts(job: JobDetails) -> Element:
    heads = ["Attempt", "Node", "Began", "End", ">Time", ">Peak memory", "Why"]
    rows: Iterable[list[Content]] = (
        [
            each["attempt"],
            each["node"],
            clock(each["start"]),
            each["verdict"],
            figures.seconds(each["duration"]),
            figures.size(each["peak"]),
            each["summary"] or each["why"],
        ]
        for each in job["attempts"]
    )
    return section("Attempts", table(heads, rows, "No attempt has ended yet."))


def _log(query: Query, job: int, attempt: int, stream: int, title: str) -> Element | None:
    text, cut = causes.printed(query, job, attempt, stream, _LOG_BYTES)
    if not text:
        return None
    heading = tag("h3", title, " (its end; pilotage logs has it all)" if cut else None)
    log = tag("pre", text, css="log", tabindex=0, data_stream=stream)
    return tag("div", heading, log, data_key=f"log {attempt} {stream}")
