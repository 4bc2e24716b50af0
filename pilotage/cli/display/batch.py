"""Says where the dispatcher's job is, while a run in a scheduler's care has no dispatcher."""

import functools
import os
import time

from pilotage.base.errors import SiteError
from pilotage.ledger import directory

_ASK_EVERY = 30  # Seconds. `watch` looks each second, and must not ask the scheduler that often.


def awaited_job(root: str) -> str:
    """A sentence about the job that will bring a dispatcher, or "" if none will."""
    run = directory.find(root)
    if not os.path.exists(run.layout.batch_site):
        return ""
    found = _ask(root, time.monotonic() // _ASK_EVERY)
    return found and f"The run waits for its dispatcher: {found}"


@functools.lru_cache(maxsize=1)
def _ask(root: str, period: float) -> str:
    from pilotage.providers.dispatcher_job import DispatcherJob

    run = directory.find(root)
    try:
        job = DispatcherJob.of(run.layout, run.id)
    except (OSError, SiteError):  # This host lacks the scheduler's commands.
        return ""
    return job.describe() if job else ""
