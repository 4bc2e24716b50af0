"""A run's report as one HTML file, and its jobs as CSV or JSON."""

import csv
import itertools
import json
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TextIO
from xml.etree.ElementTree import Element

from pilotage import site
from pilotage.inspection import bill, progress, provenance
from pilotage.inspection.wording import count
from pilotage.ledger.queries.shapes import Usage, Worker
from pilotage.ledger.reader import Reader
from pilotage.web import failures, figures, timeline, views
from pilotage.web import steps as step_views
from pilotage.web.document import document, name_of
from pilotage.web.markup import Content, section, table, tag

_COLUMNS = (
    "id",
    "key",
    "step",
    "name",
    "state",
    "attempt",
    "node",
    "start",
    "duration",
    "peak",
    "cause",
    "summary",
)


def html(reader: Reader, root: str) -> str:
    steps, usage = progress.of_steps(reader.query), figures.by_step(reader.items("usage"))
    allocations, workers = list(reader.items("allocations")), list(reader.items("workers"))
    # A step's own mean covers only the run's latest attempts.
    means = {each["step"]: each["seconds"] / each["done"] for each in usage if each["done"]}
    steps = [step._replace(duration=means.get(step.name)) for step in steps]
    live = reader.dispatcher() is not None
    latest = reader.query("attempts", backwards=True, limit=1)["items"]
    end = latest[0]["start"] + latest[0]["duration"] if latest and not live else time.time()
    granted = bill.granted(allocations, workers, end)
    used = sum(step["core_seconds"] for step in usage)
    waits = [figures.queue_wait(row, end) for row in allocations if row["started"]]
    hours = [
        (
            "core-hours granted",
            f"{granted / 3600:,.3g}" if granted < 3.6e6 else f"{granted / 3600:,.0f}",
        ),
        ("of them used by jobs", f"{min(1.0, used / granted):.0%}" if granted else "none"),
        (
            "on attempts that did not succeed",
            f"{sum(s['lost_core_seconds'] for s in usage) / (granted or 1):.0%}",
        ),
        ("longest queue wait", figures.seconds(max(waits, default=None)) or "none"),
    ]
    return document(
        f"Report on {name_of(root)}",
        tag("p", f"{root}, {time.strftime('%Y-%m-%d %H:%M %Z')}", css="quiet"),
        views.tiles([*views.job_tiles(reader.query("status")["jobs"], dispatched=live), *hours]),
        views.notice(reader.query, root, steps, dispatched=live),
        step_views.view(steps, dispatched=live, links=False),
        failures.view(reader.query, root, links=False),
        timeline.view(timeline.Timeline(reader).draw(live=live)),
        _resources([each for each in usage if each["step"] in {step.name for step in steps}]),
        views.allocations(allocations),
        _provenance(reader, workers),
    )


def _provenance(reader: Reader, workers: list[Worker]) -> Element:
    facts = reader.query("facts", names=["pilotage", "python", "git"])
    settings = [site.decode(row["site"]).worker for row in reader.query("sites")]
    known = {
        "Pilotage": [facts.get("pilotage")],
        "Python": [facts.get("python")],
        "Python on nodes": [worker["python"] for worker in workers],
        "Git commit": [facts.get("git")],
        "Image": [setting.container for setting in settings],
        "Environment": [setting.environment for setting in settings],
    }
    lines = [
        [name, ", ".join(sorted(set(filter(None, values))))]
        for name, values in known.items()
        if any(values)
    ]
    return section("Made with", table(["What", "Version"], lines, "Nothing was recorded."))


def _resources(usage: list[Usage]) -> Element:
    heads = [
        "Step",
        ">Mean time",
        ">Longest",
        ">Peak memory",
        ">Busy cores",
        "Asked for",
        "Next time",
    ]
    lines: Iterable[list[Content]] = (
        [
            step["step"],
            figures.seconds(step["seconds"] / step["done"] if step["done"] else None),
            _most(step["longest"], step["too_short"], figures.seconds),
            _most(step["peak"], step["too_small"], figures.size),
            f"{step['busy']:.1f}" if step["busy"] else "",
            ", ".join(filter(None, _asked(step))),
            tag("code", _as_toml(figures.suggest(step))),
        ]
        for step in usage
    )
    note = (
        "Suggestions leave a quarter more memory than the peak, and half more time than the "
        "longest job, or twice a limit that stopped one. What was over too soon to measure "
        "is left out."
    )
    return section("Resources", table(heads, lines, "No job has run."), tag("p", note, css="quiet"))


def _most(measured: float, limit: float, spell: Callable[[Any], str]) -> str:
    return f"over {spell(limit)}" if limit > measured else spell(measured or None)


def _asked(step: Usage) -> tuple[str, str, str]:
    cores = count(step["cores"], "core")
    return cores, figures.size(step["memory"]), figures.seconds(step["time"] or None)


def _as_toml(suggestion: figures.Suggestion) -> str:
    pairs = suggestion._asdict().items()
    return ", ".join(f"{name} = {json.dumps(value)}" for name, value in pairs if value is not None)


def _rows(reader: Reader) -> Iterator[dict[str, Any]]:
    return ({column: job[column] for column in _COLUMNS} for job in reader.items("jobs"))


def _with_provenance(reader: Reader) -> Iterator[dict[str, Any]]:
    """The environment is left out, and so are the values of variables named like secrets."""
    jobs = reader.items("jobs")
    while some := {job["id"]: job for job in itertools.islice(jobs, 1000)}:
        for recipe in provenance.recipes(reader.query, list(some)):
            job = some[recipe["id"]]
            row = {column: job[column] for column in (*_COLUMNS, "why", "outputs")}
            yield {**row, **recipe, "variables": provenance.without_secrets(recipe["variables"])}


def write_json(reader: Reader, out: TextIO) -> None:
    out.write("[")
    for index, row in enumerate(_with_provenance(reader)):
        out.write(("," if index else "") + "\n" + json.dumps(row))
    out.write("\n]\n")


def write_csv(reader: Reader, out: TextIO) -> None:
    writer = csv.writer(out)
    writer.writerow(_COLUMNS)
    writer.writerows(map(_not_a_formula, row.values()) for row in _rows(reader))


def _not_a_formula(value: object) -> object:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value
