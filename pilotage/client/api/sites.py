"""Chooses the sites from an executor's arguments."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from pilotage import site
from pilotage.client.futures.folders import Path
from pilotage.rundir.layout import Layout

_NODE_CORES = 128  # Assumed when the site file gives no `cores`.


def choose(given: Any, run: Path | None, max_workers: int) -> list[site.Site]:
    """An empty list leaves an existing run with the sites that it has."""
    if isinstance(given, site.Site):  # From `pilotage doctor`.
        return [given]
    if not isinstance(given, os.PathLike | Iterable | None):
        raise TypeError(f"site={given!r}: name a site. To limit jobs, write max_workers=N.")
    if given is not None:
        return site.load_all([given] if isinstance(given, str | os.PathLike | Mapping) else given)
    if os.environ.get("PILOTAGE_SITE"):
        return [site.load(None)]
    if run is not None and os.path.exists(Layout(os.fspath(run)).identity):
        return []
    local = site.load(None)
    if site.traits(local).local and max_workers > (local.allocation.cores or _NODE_CORES):
        local = replace(local, allocation=replace(local.allocation, cores=max_workers))
    return [local]


def capacity(sites: Sequence[site.Site]) -> int:
    """How many jobs the sites might run at once. It errs high, which only costs memory."""
    shapes = [config.allocation for config in sites]
    return sum(s.max * (s.nodes or 1) * (s.cores or _NODE_CORES) for s in shapes) or 1024
