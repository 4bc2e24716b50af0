"""The dispatcher's part when a scheduler looks after it: `[dispatcher] batch = true`.

A dispatcher of such a run never gives the allocations back because of a signal. It hands the run
over: it lets go of the hold, and the workers carry on until the next one takes it.
"""

import contextlib
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from pilotage.base.errors import PilotageError, Tempfail
from pilotage.ledger.directory import Run
from pilotage.rundir import holder

if TYPE_CHECKING:
    from pilotage.providers.dispatcher_job import DispatcherJob

_LOOK = 1.0  # Seconds between looks at the hold, or for a request to hand over.
_RETRY = 30.0  # Seconds between tries to queue a successor.
_RECORDING = 300.0  # Past this, the command that submitted the job was killed.
_STEADY = 300.0  # A job that lasts this long has not crashed at its start.
_MAX_CRASHES = 5

Log = Callable[[str], None]


class HandedOver(BaseException):
    """Ends a dispatcher, and leaves its allocations running."""


def hand_over(*_: object) -> NoReturn:
    raise HandedOver


def _has(run: Run, path: str | Path) -> bool:
    # A listing, because NFS remembers for a while that a name was missing.
    with contextlib.suppress(OSError):
        return os.path.basename(path) in os.listdir(run.layout.batch)
    return False


def is_in_care(run: Run) -> bool:
    return _has(run, run.layout.batch_site)


def _job(run: Run) -> "DispatcherJob | None":
    if not is_in_care(run):
        return None
    from pilotage.providers.dispatcher_job import DispatcherJob  # It would slow every start.

    return DispatcherJob.of(run.layout, run.id)


def _request(run: Run, epoch: int) -> Path:
    return Path(run.layout.batch, f"hand-over-{epoch}")


def yield_to_the_job(run: Run, epoch: int, leave: Callable[[], None]) -> None:
    """Call `leave` once a job of the run has started, and asks for this epoch's hold."""

    def watch() -> None:
        while not _has(run, _request(run, epoch)):
            time.sleep(_LOOK)
        leave()

    threading.Thread(target=watch, name="batch", daemon=True).start()


def end(run: Run, log: Log) -> None:
    """The run has ended, so no job is to stay queued for it."""
    try:
        job = _job(run)
        trouble = job.end() if job else ""
    except (OSError, PilotageError) as error:
        trouble = str(error)
    if trouble:
        log(f"the dispatcher's next job may stay queued, and will end at once: {trouble}")


def serve(run: Run, dispatch: Callable[[], bool], log: Log) -> int:
    """The life of one job. `dispatch` returns whether it got the hold. Returns the exit code."""
    _await_the_work(run)
    job = _job(run)
    if job is None:
        return 0
    crashes = _Crashes(run)
    signal.signal(signal.SIGTERM, hand_over)
    try:
        if crashes.count_this_start() > _MAX_CRASHES:
            raise Tempfail(f"The dispatcher crashed {_MAX_CRASHES} times in a row, so it gives up.")
        _queue_successor(run, job, log)
        while not dispatch():
            _ask_for_the_hold(run)
            if not is_in_care(run):
                break
    except HandedOver:
        log("has handed the run over")
        crashes.clear()
        return Tempfail.exit_code
    except PilotageError as error:
        log(str(error))
        end(run, log)
    except Exception:  # It counts as a crash, and this status has HTCondor start it again.
        traceback.print_exc()
        return Tempfail.exit_code
    crashes.clear()
    return 0


def _await_the_work(run: Run) -> None:
    """The command that submitted this job may still be recording what is to be done."""
    limit = time.monotonic() + _RECORDING
    while _has(run, run.layout.batch_expected) and time.monotonic() < limit:
        time.sleep(_LOOK / 5)


def _queue_successor(run: Run, job: "DispatcherJob", log: Log) -> None:
    """This comes first, so that a successor follows even if this job's node dies."""
    if not is_in_care(run) or not (trouble := job.queue_successor()):
        return
    log(f"no successor is queued yet, so the run would stop with this job: {trouble}")
    again = threading.Timer(_RETRY, _queue_successor, (run, job, log))
    again.daemon = True
    again.start()


def _ask_for_the_hold(run: Run) -> None:
    if found := holder.read(run.layout):
        with contextlib.suppress(OSError):
            _request(run, found.epoch).touch()
    time.sleep(_LOOK)


class _Crashes:
    """Counts the jobs in a row that died early, or a broken run would queue jobs for ever."""

    def __init__(self, run: Run) -> None:
        self._path = Path(run.layout.batch, "crashes")

    def count_this_start(self) -> int:
        steady = threading.Timer(_STEADY, self.clear)
        steady.daemon = True
        steady.start()
        try:
            with open(self._path, "ab") as file:
                file.write(b".")
                return file.tell()
        except OSError:  # On a full disk the dispatcher itself gives up, and says why.
            return 0

    def clear(self) -> None:
        with contextlib.suppress(OSError):
            self._path.unlink()
