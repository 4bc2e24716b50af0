"""`status`, `watch` and `why`. They only read, and never start a dispatcher."""

import itertools
import json
import os
import sys
import time
from typing import Annotated

import typer

from pilotage.cli.commands.arguments import Json, RunPath
from pilotage.cli.display.terminal import plain, show

_MOST_JOBS = 5
_STATES_IN_ORDER_OF_INTEREST = ("failed", "waiting", "running", "cancelled", "done")


def status(run: RunPath, as_json: Json = False) -> None:
    """Show a run's jobs by step, its allocations and its dispatcher."""
    from pilotage.cli.commands import recorded
    from pilotage.cli.display import overview
    from pilotage.inspection import pipeline_steps

    with recorded.reader(run) as reader:
        state = overview.gather(reader)
        unstarted = [] if as_json else list(pipeline_steps.unstarted(reader.query))
    if as_json:
        print(json.dumps(state, indent=2))
    else:
        show(overview.lines(state, unstarted))


def watch(run: RunPath, as_json: Json = False) -> None:
    """Show a run's progress live, until its dispatcher ends. Ctrl-C leaves the run alone."""
    from pilotage.cli.commands import recorded
    from pilotage.cli.display import overview
    from pilotage.inspection import pipeline_steps

    with recorded.reader(run) as reader:
        states = overview.changes(reader, time.sleep)
        if as_json or not sys.stdout.isatty() or os.environ.get("TERM") == "dumb":
            last = None
            for state, _ in states:
                line = json.dumps(state) if as_json else overview.headline(state)
                if (now := (state["jobs"], state["allocations"], state["dispatcher"])) != last:
                    print(line, flush=True)
                last = now
            return

        from rich.live import Live
        from rich.text import Text

        with Live(auto_refresh=False) as live:
            marks = "#." if live.console.options.ascii_only else "━·"
            for state, reasons in states:
                unstarted = list(pipeline_steps.unstarted(reader.query))
                lines = overview.lines(state, unstarted, width=live.console.width, marks=marks)
                live.update(Text(plain("\n".join([*lines, *reasons]))), refresh=True)


def why(
    run: RunPath,
    job: Annotated[
        str | None, typer.Argument(metavar="JOB", help="A job's number or name, or a step.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Say why jobs wait or why they failed, or show one job's attempts."""
    from pilotage.cli.commands import recorded
    from pilotage.inspection import advice, pipeline_steps
    from pilotage.inspection import reasons as explain

    with recorded.reader(run) as reader:
        query, dispatched = reader.query, reader.dispatcher() is not None
        unstarted = pipeline_steps.unstarted(query)
        if job is None or (job in unstarted and recorded.is_step(query, job)):
            lines = [pipeline_steps.no_jobs_yet(unstarted[job])] if job else []
            lines += explain.why(query, dispatched=dispatched)
            lines += advice.next_step(query, run, dispatched=dispatched)
        else:
            selected = recorded.select(query, job, _STATES_IN_ORDER_OF_INTEREST)
            found = list(itertools.islice(selected, _MOST_JOBS + 1))
            lines = []
            for each in found[:_MOST_JOBS]:
                lines += [*explain.job_details(query, each["id"], dispatched=dispatched), ""]
            lines[-1:] = [f'"{job}" has more jobs than these.'] if found[_MOST_JOBS:] else []
    if as_json:
        print(json.dumps({"why": lines}, indent=2))
    else:
        show(lines)
