"""After `mv` or `cp -a` of a project, makes its run refer to the new place alone."""

import glob
import json
import os
from collections.abc import Callable, Mapping

from pilotage.ledger.records import Changes
from pilotage.ledger.store import Ledger
from pilotage.rundir import ticket
from pilotage.rundir.layout import Layout
from pilotage.wire.messages import Context

FACT = "root"
"""Where the run directory was when a dispatcher last held it."""

Mover = Callable[[str], str]


def _former_root(layout: Layout, facts: Mapping[str, str]) -> str | None:
    if FACT in facts:
        return facts[FACT]
    # Format 1 wrote it only for its workers.
    pattern = os.path.join(glob.escape(layout.allocations), "*", ticket.TICKET)
    try:
        with open(max(glob.glob(pattern), key=os.path.getmtime), "rb") as file:
            return os.path.realpath(str(json.load(file)["run"]))
    except (OSError, ValueError, KeyError):
        return None


def mover(layout: Layout, facts: Mapping[str, str]) -> Mover | None:
    """Gives each path's new place, if the run has moved together with the folder around it."""
    old, new = _former_root(layout, facts), os.path.realpath(layout.root)
    if old is None or old == new or os.path.basename(old) != os.path.basename(new):
        return None
    while os.path.basename(old) == os.path.basename(new) and "/" not in (old, new):
        inner = os.path.basename(old)
        old, new = os.path.dirname(old), os.path.dirname(new)
    try:
        if not (set(os.listdir(old)) & set(os.listdir(new))) - {inner} and set(os.listdir(old)) - {
            inner
        }:
            return None  # The run alone was moved or copied, and its project is where it was.
    except OSError:
        pass
    before, after = old, new

    def move(path: str) -> str:
        inside = path == before or path.startswith(before + "/")
        # A copy may lie inside its original.
        if not inside or (after.startswith(before + "/") and (path + "/").startswith(after + "/")):
            return path
        return after + path[len(before) :]

    return move


def moved_context(context: Context, move: Mover) -> Context:
    return context._replace(
        directory=move(context.directory),
        home=move(context.home),
        path=list(map(move, context.path)),
        environment=moved_environment(context.environment, move),
    )


def moved_environment(environment: dict[str, str], move: Mover) -> dict[str, str]:
    return environment | {
        name: ":".join(map(move, environment[name].split(":")))
        for name in ("PWD", "PYTHONPATH")
        if name in environment
    }


def follow(ledger: Ledger, layout: Layout) -> None:
    """For a new holder, before it reads anything else."""
    root, changes = os.path.realpath(layout.root), Changes()
    recorded = ledger.fact(FACT)
    if recorded == root:
        return
    changes.facts[FACT] = root
    if move := mover(layout, {FACT: recorded} if recorded else {}):
        changes.contexts = [moved_context(context, move) for context in ledger.contexts()]
        if pipeline := json.loads(ledger.fact("pipeline") or "{}"):
            changes.facts["pipeline"] = json.dumps(pipeline | {"path": move(pipeline["path"])})
    ledger.write(changes)
