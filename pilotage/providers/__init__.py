"""Ask a scheduler for allocations, watch them and give them back."""

from importlib import import_module
from pathlib import Path

from pilotage.base.errors import SiteError
from pilotage.providers.base import Provider, Request
from pilotage.providers.outcomes import (
    Busy,
    Ended,
    Granted,
    Handle,
    Rejected,
    Running,
    Status,
    Submitted,
    Unknown,
    Waiting,
)
from pilotage.site import Site
from pilotage.site.provider_traits import BUILT_IN

__all__ = [
    "Busy",
    "Ended",
    "Granted",
    "Handle",
    "Provider",
    "Rejected",
    "Request",
    "Running",
    "Site",
    "Status",
    "Submitted",
    "Unknown",
    "Waiting",
    "worker_script",
]


def worker_script(site: Site, folder: Path | None) -> str:
    """The bash script that prepares a node as `[worker]` says, and becomes its worker.

    `folder` is the request's, or None if the scheduler sends its files to where the script starts.
    """
    from pilotage import launcher

    return launcher.script(site, folder)


def load(site: Site, allocations: Path) -> Provider:
    """The site's provider. Raises SiteError if there is none, or it cannot work here."""
    if site.provider not in BUILT_IN:
        return _plugin(site)(site, Path(allocations))
    module = import_module(f"{__name__}.{site.provider}")
    kind: type[Provider] = getattr(module, BUILT_IN[site.provider])
    return kind(site, Path(allocations))


def _plugin(site: Site) -> type[Provider]:
    from importlib.metadata import entry_points

    where = f'{site.source}: provider: "{site.provider}"'
    for entry in entry_points(group="pilotage.providers", name=site.provider):
        try:
            kind = entry.load()
        except Exception as error:
            raise SiteError(f"{where} cannot be loaded: {error!r}. Reinstall it.") from error
        if not (isinstance(kind, type) and issubclass(kind, Provider)):
            raise SiteError(f"{where} names {entry.value}, which is not a Provider class.")
        return kind
    raise SiteError(f"{where} is not installed. Install the package that provides it.")
