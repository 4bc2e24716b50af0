"""Keeps `dispatcher.log` pointing at the log of the host that holds the run."""

import contextlib
import os

from pilotage.rundir.layout import Layout


def point_at_this_host(layout: Layout) -> None:
    """Only the run's holder may call this. The link is a convenience, so errors are ignored."""
    link = layout.latest_log
    with contextlib.suppress(OSError):
        if os.path.islink(link):
            os.unlink(link)
        elif os.path.exists(link):  # An earlier release wrote all hosts' lines to this file.
            os.rename(link, os.path.join(layout.root, "dispatcher-earlier.log"))
        os.symlink(os.path.basename(layout.log), link)
