"""Notes the jobs that this script asks for, and tells their runs if it reaches its end."""

import contextlib
import os
import sys
import time
from array import array
from collections.abc import Callable
from dataclasses import dataclass, field

from pilotage.base.errors import PilotageError
from pilotage.ledger import scripts
from pilotage.ledger.directory import Run, was_deleted


@dataclass(eq=False)
class Start:
    """This start of the script, as far as one run is concerned."""

    run: Run
    script: str
    argv: list[str]
    jobs: "array[int]" = field(default_factory=lambda: array("q"))
    was_stopped: bool = False  # By an interrupt, a tempfail, a site error or its own `sys.exit`.
    has_failures: bool = False  # It might have asked for more, so earlier jobs must be kept.
    has_left_jobs: bool = False  # It has detached, so its files are still changing.
    directory: str = ""  # Where the jobs work, if any declares inputs.
    frees: bool = False  # Whether a call has `keep=False`.


_starts: dict[str, Start] = {}  # By the run's id, since a script may open one run several times.

os.register_at_fork(after_in_child=_starts.clear)


def opened(run: Run) -> None:
    """A notebook has no file, and never reaches an end."""
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    if script and os.path.isfile(script) and not run.temporary:
        _starts.setdefault(run.id, Start(run, os.path.realpath(script), list(map(str, sys.argv))))


def start_in(run: Run) -> Start | None:
    return _starts.get(run.id)


def end_all(say: Callable[[str], None]) -> bool:
    """Call this as the process exits. False if a result may differ from a fresh run's."""
    if hasattr(sys, "last_value"):  # Python sets it after an uncaught exception.
        return True
    is_sound = True
    for start in _starts.values():
        if start.jobs and not start.was_stopped and not was_deleted(start.run):
            with contextlib.suppress(OSError, PilotageError):
                is_sound &= _end(start, say)
    return is_sound


def _end(start: Start, say: Callable[[str], None]) -> bool:
    layout = start.run.layout
    if not start.has_failures:
        with contextlib.suppress(OSError):
            scripts.record(layout, start.script, start.argv, start.jobs, time.time())
    if start.has_left_jobs or not (start.directory or start.frees):
        return True
    from pilotage.client.futures import staleness

    found = staleness.find(layout, start.script, start.argv, set(start.jobs), start.directory)
    for text in (*found.warnings, *found.refusals):
        say(text)
    return not found.refusals
