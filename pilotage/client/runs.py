"""The run and the sites that an executor's arguments stand for."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from pilotage import site
from pilotage.ledger.directory import Run
from pilotage.wire.layout import Layout

Path = str | os.PathLike[str]

_TEMPORARY = ".pilotage"
_NODE_CORES = 128  # A guess at a node of which the site file says nothing.


def choose_sites(
    given: Path | Iterable[Path] | None, run: Path | None, max_workers: int
) -> list[site.Site]:
    """An empty list leaves an existing run with the sites that it has."""
    if isinstance(given, site.Site):  # From `pilotage doctor`.
        return [given]
    if given is not None:
        return site.load_all([given] if isinstance(given, str | os.PathLike) else given)
    if os.environ.get("PILOTAGE_SITE"):
        return [site.load(None)]
    if run is not None and os.path.exists(Layout(os.fspath(run)).identity):
        return []
    local = site.load(None)
    if local.provider == "local" and max_workers > _cores(local):
        local = replace(local, allocation=replace(local.allocation, cores=max_workers))
    return [local]


def capacity(sites: Sequence[site.Site]) -> int:
    """How many jobs the sites might run at once. Too many does less harm than too few."""
    return sum(s.allocation.max * (s.allocation.nodes or 1) * _cores(s) for s in sites) or 1024


def _cores(config: site.Site) -> int:
    return config.allocation.cores or _NODE_CORES


def place(path: Path | None) -> Layout:
    if path is not None and not os.fspath(path):
        raise ValueError("run='': name a directory, or leave `run` out.")
    return Layout(_temporary_folder() if path is None else os.fspath(path))


def _temporary_folder() -> str:
    # The working directory comes first, because nodes usually see it and never see this /tmp.
    for _ in range(3):  # Another script may remove the empty parent between the two steps.
        with contextlib.suppress(OSError):
            os.makedirs(_TEMPORARY, exist_ok=True)
            return tempfile.mkdtemp(prefix="temporary-", dir=os.path.abspath(_TEMPORARY))
    return tempfile.mkdtemp(prefix="pilotage-")


def remove(run: Run) -> None:
    # Without its identity, no late dispatcher takes it for a run.
    with contextlib.suppress(OSError):
        os.unlink(run.layout.identity)
    shutil.rmtree(run.layout.root, ignore_errors=True)
    parent = os.path.dirname(run.layout.root)
    if os.path.basename(parent) == _TEMPORARY:
        with contextlib.suppress(OSError):
            os.rmdir(parent)
