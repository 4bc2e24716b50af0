"""After `mv` or `cp -a` of a project, makes its run refer to the new place alone."""

import glob
import json
import os
from collections.abc import Callable, Iterable, Mapping

from pilotage.ledger.records import Changes
from pilotage.patterns.sandbox import within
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
    # The folders around the run, innermost first, for as long as they kept their names.
    levels = []
    while os.path.basename(old) == os.path.basename(new) and "/" not in (old, new):
        inner = os.path.basename(old)
        old, new = os.path.dirname(old), os.path.dirname(new)
        levels.append((old, new, _came_along(old, new, inner)))
    if not any(came_along for _, _, came_along in levels):
        return None

    def move(path: str) -> str:
        for before, after, came_along in levels:
            if within(after, path) and within(before, after):
                break  # It is in a copy that lies inside its original.
            if within(before, path):
                place = after + path[len(before) :]
                is_there = os.path.exists(place) or not os.path.exists(path)
                return place if came_along and is_there else path
        return path

    return move


def _came_along(old: str, new: str, inner: str) -> bool:
    """Whether a folder was moved or copied, and not just the folder `inner` in it."""
    try:
        left = set(os.listdir(old)) - {inner}
        return not left or not left.isdisjoint(os.listdir(new))
    except OSError:
        return True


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


def follow(
    layout: Layout, fact: Callable[[str], str | None], contexts: Callable[[], Iterable[Context]]
) -> Changes:
    """What a new holder has to write to the ledger, before it reads anything else."""
    root, changes = os.path.realpath(layout.root), Changes()
    recorded = fact(FACT)
    if recorded == root:
        return changes
    changes.facts[FACT] = root
    if move := mover(layout, {FACT: recorded} if recorded else {}):
        changes.contexts = [moved_context(context, move) for context in contexts()]
        if pipeline := json.loads(fact("pipeline") or "{}"):
            changes.facts["pipeline"] = json.dumps(pipeline | {"path": move(pipeline["path"])})
    return changes
