"""Notes the jobs that this script asks for, and tells their runs if it reaches its end."""

import contextlib
import os
import sys
import time
from array import array
from collections.abc import Callable

from pilotage.base.errors import PilotageError
from pilotage.ledger import scripts
from pilotage.ledger.directory import Run, was_deleted

# By the run's id, since a script may open one run several times.
_runs: dict[str, tuple[Run, str, list[str], "array[int]"]] = {}
_cut_short: set[str] = set()
_directories: dict[str, str] = {}  # Where the jobs work, for the runs whose jobs declare inputs.
_SHOWN = 5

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


def note_inputs(run: Run, directory: str) -> None:
    _directories[run.id] = directory


def cut_short(run: Run) -> None:
    """The script would have asked for more, so what it asked for before must be kept."""
    _cut_short.add(run.id)


def record_all(warn: Callable[[str], None]) -> None:
    """Call this as the process exits."""
    if hasattr(sys, "last_value"):  # Python sets it after an uncaught exception.
        return
    for run, script, argv, jobs in _runs.values():
        if jobs and run.id not in _cut_short and not was_deleted(run):
            with contextlib.suppress(OSError, PilotageError):
                scripts.record(run.layout, script, argv, jobs, time.time())
                if run.id in _directories and (paths := _leftovers(run, _directories[run.id])):
                    more = f" and {len(paths) - _SHOWN:,} more" * (len(paths) > _SHOWN)
                    warn(
                        f"{', '.join(paths[:_SHOWN])}{more}: written by calls that this script no "
                        "longer makes, and the `inputs` of another call take that in. Unless it "
                        "should be used, remove it and run the script again."
                    )


def _leftovers(run: Run, directory: str) -> list[str]:
    """They are not moved: a script may leave a call out just because its file is there."""
    from pilotage.ledger.view import View

    with contextlib.closing(View(run.layout)) as view:
        paths = view.query("read_leftovers", {})
    return sorted(path for path in paths if os.path.isfile(os.path.join(directory, path)))
