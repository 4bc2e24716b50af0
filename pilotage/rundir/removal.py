"""Removes a temporary run."""

import contextlib
import os
import shutil
import time

from pilotage.rundir.layout import Layout

TEMPORARY = ".pilotage"  # The folder that holds temporary runs.
_PAUSES = (0.0, 0.05, 0.1, 0.2, 0.5, 1.0, 1.0, 2.0)


def remove(layout: Layout) -> None:
    """The caller must have closed its own files in the run."""
    with contextlib.suppress(OSError):
        os.unlink(layout.identity)  # Without it, no late dispatcher takes the folder for a run.
    # NFS keeps a removed file under another name while it is open, as the log of a dispatcher or a
    # worker is until that process has exited.
    for pause in _PAUSES:
        time.sleep(pause)
        shutil.rmtree(layout.root, ignore_errors=True)
        if not os.path.exists(layout.root):
            break
    parent = os.path.dirname(layout.root)
    if os.path.basename(parent) == TEMPORARY:
        with contextlib.suppress(OSError):
            os.rmdir(parent)
