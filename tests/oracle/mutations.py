"""Each removes one rule from the preloaded Pilotage, and so breaks one of the three promises."""

import pkgutil
from collections.abc import Callable
from typing import NamedTuple


class Removal(NamedTuple):
    target: str
    replacement: Callable
    fault: str  # The kind of fault that the oracle must then find.
    seed: int  # Where a search for it can begin, to be short.

    def remove(self):
        owner, _, name = self.target.rpartition(".")
        assert hasattr(pkgutil.resolve_name(owner), name)
        setattr(pkgutil.resolve_name(owner), name, self.replacement)


def _inputs_as_recorded(question, survey):
    return question.trace["inputs"]


def _without_digest(survey, path, state):
    return state


def _keep_until_success(aside, path, top=""):
    aside.hold(path, top or path)


REMOVALS = {
    "inputs": Removal("pilotage.traces.judge._inputs", _inputs_as_recorded, "stale", 2),
    "digests": Removal("pilotage.traces.states.Survey.complete", _without_digest, "wasteful", 1),
    "keeping": Removal(
        "pilotage.traces.aside.SetAside.keep", _keep_until_success, "destructive", 42
    ),
}
