"""Shows a run's summary again each second, until the run is over."""

import json
import os
import sys
import time
from collections.abc import Iterator

from pilotage.cli.display import batch, overview
from pilotage.cli.display.terminal import plain
from pilotage.inspection import ending, reasons
from pilotage.ledger.reader import Reader

_IDLE_LOOKS = 3  # A script has no unfinished job for a moment between two of its stages.


def _is_dispatched(state: overview.State, root: str) -> bool:
    return bool(state["dispatcher"] or batch.awaited_job(root))


def _states(reader: Reader, root: str) -> Iterator[overview.State]:
    idle = 0
    while True:
        planning = ending.is_planning(reader.query)  # Asked first, so that the counts are final.
        yield (state := overview.gather(reader))
        idle = 0 if planning or state["jobs"]["waiting"] or state["jobs"]["running"] else idle + 1
        if not _is_dispatched(state, root) or (idle > _IDLE_LOOKS and any(state["jobs"].values())):
            return
        if not planning and (ended := ending.of_plan(reader.query)) and (ended.exit_code or idle):
            return
        time.sleep(1.0)


def show_until_over(reader: Reader, root: str, *, as_json: bool) -> None:
    if as_json or not sys.stdout.isatty() or os.environ.get("TERM") == "dumb":
        last = None
        for state in _states(reader, root):
            if last != (last := (state["jobs"], state["allocations"], state["dispatcher"])):
                print(json.dumps(state) if as_json else overview.headline(state), flush=True)
        return

    from rich.live import Live
    from rich.text import Text

    with Live(auto_refresh=False) as live:
        marks = "#." if live.console.options.ascii_only else "━·"
        for state in _states(reader, root):
            dispatched = _is_dispatched(state, root)
            said = reasons.waiting(reader.query, dispatched=dispatched, only_if_stalled=True)
            said += overview.remarks(reader.query, root, state)
            lines = overview.lines(state, said, width=live.console.width, marks=marks)
            live.update(Text(plain("\n".join(lines))), refresh=True)
