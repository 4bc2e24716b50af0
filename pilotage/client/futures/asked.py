"""Notes the jobs that this script asks for, and tells their runs if it reaches its end."""

import contextlib
import os
import sys
import time
from array import array

from pilotage.ledger import scripts
from pilotage.ledger.directory import Run, was_deleted

# By the run's id, since a script may open one run several times.
_runs: dict[str, tuple[Run, str, list[str], "array[int]"]] = {}
_cut_short: set[str] = set()

os.register_at_fork(after_in_child=_runs.clear)


def opened(run: Run) -> None:
    """A notebook has no file, and never reaches an end."""
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    if script and os.path.isfile(script) and not run.temporary:
        argv = list(map(str, sys.argv))
        _runs.setdefault(run.id, (run, os.path.realpath(script), argv, array("q")))


def note(run: Run, jobs: list[int]) -> None:
    if run.id in _runs:
        _runs[run.id][-1].extend(jobs)


def cut_short(run: Run) -> None:
    """The script would have asked for more, so what it asked for before must be kept."""
    _cut_short.add(run.id)


def record_all() -> None:
    """Call this as the process exits."""
    if hasattr(sys, "last_value"):  # Python sets it after an uncaught exception.
        return
    for run, script, argv, jobs in _runs.values():
        if jobs and run.id not in _cut_short and not was_deleted(run):
            with contextlib.suppress(OSError):
                scripts.record(run.layout, script, argv, jobs, time.time())
