"""Where a run lives, and the removal of a temporary one."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator

from pilotage.base.errors import PilotageError
from pilotage.rundir.layout import Layout
from pilotage.rundir.removal import TEMPORARY
from pilotage.rundir.removal import remove as remove

Path = str | os.PathLike[str]


def place(path: Path | None) -> Layout:
    if path is not None and not os.fspath(path):
        raise ValueError("run='': name a directory, or leave `run` out.")
    return Layout(_temporary_folder() if path is None else os.fspath(path))


def refuse_from_its_job(layout: Layout) -> None:
    job = sys.modules.get("pilotage.worker.current")
    if job and job.run and os.path.realpath(job.run) == os.path.realpath(layout.root):
        raise PilotageError(
            "An Executor cannot be used inside a job of its own run: jobs that wait for it would "
            "keep every core, and deadlock. Use pilotage.context().submit(...), which lends them."
        )


def _temporary_folder() -> str:
    # The working directory comes first, because nodes usually see it and never see this /tmp.
    for _ in range(3):  # Another script may remove the empty parent between the two steps.
        with contextlib.suppress(OSError):
            os.makedirs(TEMPORARY, exist_ok=True)
            return tempfile.mkdtemp(prefix="temporary-", dir=os.path.abspath(TEMPORARY))
    return tempfile.mkdtemp(prefix="pilotage-")


@contextlib.contextmanager
def removed_on_error(layout: Layout, temporary: bool) -> Iterator[None]:
    """A temporary run is removed if the block fails to set it up."""
    try:
        yield
    except BaseException:
        if temporary:
            remove(layout)
        raise
