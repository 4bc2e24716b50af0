"""`status`, `watch` and `why`. They only read, and never start a dispatcher."""

import itertools
import json
import os
import sys
import time
from typing import Annotated

import typer

from pilotage.cli.arguments import Json, RunPath
from pilotage.cli.terminal import command, plain, show

_STORIES = 5


def status(run: RunPath, as_json: Json = False) -> None:
    """Show a run's jobs by step, its allocations and its dispatcher."""
    from pilotage.cli import overview, recorded

    with recorded.reader(run) as reader:
        state = overview.gather(reader)
    if as_json:
        print(json.dumps(state, indent=2))
    else:
        show(overview.lines(state))


def watch(run: RunPath, as_json: Json = False) -> None:
    """Show a run's progress live, until its dispatcher ends. Ctrl-C leaves the run alone."""
    from pilotage.cli import overview, recorded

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
            for state, reasons in states:
                text = "\n".join([*overview.lines(state, bars=True), *reasons])
                live.update(Text(plain(text)), refresh=True)


def why(
    run: RunPath,
    job: Annotated[
        str | None, typer.Argument(metavar="JOB", help="A job's number or name, or a step.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Say why jobs wait or why they failed, or tell one job's story."""
    from pilotage.cli import recorded
    from pilotage.client import explain

    with recorded.reader(run) as reader:
        query, dispatched = reader.query, reader.dispatcher() is not None
        if job is None:
            lines, counts = explain.why(query, dispatched=dispatched), recorded.counts(query)
            if counts["failed"]:
                lines.append(
                    f"To run the failed jobs again: {command('resubmit', run, '--failed')}"
                )
            elif not dispatched and (counts["waiting"] or counts["running"]):
                lines.append(f"To carry on: {command('resubmit', run)}")
        else:
            found = sorted(
                itertools.islice(recorded.select(query, job), 20_000),
                key=lambda each: (each["state"] != "failed", each["state"] == "done"),
            )
            lines = []
            for each in found[:_STORIES]:
                lines += [*explain.story(query, each["id"], dispatched=dispatched), ""]
            lines[-1:] = [f'"{job}" has more jobs than these.'] if found[_STORIES:] else []
    if as_json:
        print(json.dumps({"why": lines}, indent=2))
    else:
        show(lines)
