"""What a provider is given, and what it must do."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pilotage.providers.outcomes import Handle, Status, Submitted, Unknown
from pilotage.site import Site


@dataclass(frozen=True)
class Request:
    """One allocation to ask for."""

    name: str
    # Holds the worker, its key and its ticket. The provider adds its script, and sends all
    # that the allocation prints to files named `*.log` there.
    folder: Path
    exclude: tuple[str, ...] = ()  # Nodes to avoid, because jobs or workers fail there.
    # Where the site has ranges: the site with the sizes that were chosen for this allocation.
    site: Site | None = None


class Provider(ABC):
    """One site's scheduler.

    Methods block, keep to a time limit and raise nothing. They run in threads, at most one call
    of each at a time, and must work on allocations that another process submitted.
    """

    def __init__(self, site: Site, allocations: Path) -> None:
        """`allocations` holds the folders of all requests. May raise `pilotage.SiteError`."""
        self.site = site
        self.allocations = allocations

    @abstractmethod
    def render(self, request: Request) -> str:
        """The exact command and script that `submit` would use, for people to read."""

    @abstractmethod
    def submit(self, request: Request) -> Submitted:
        """Ask once, and return as soon as the scheduler has answered."""

    @abstractmethod
    def poll(self, prefix: str, known: Sequence[Handle]) -> Mapping[Handle, Status] | Unknown:
        """The status of every allocation whose name starts with `prefix`, known or not.

        One that the scheduler has forgotten may be left out. Any failure is `Unknown`.
        """

    @abstractmethod
    def cancel(self, handles: Sequence[Handle]) -> Unknown | None:
        """Give allocations back, in few calls. One that has already ended is no error."""

    def close(self) -> None:  # noqa: B027
        """Cut short any call in progress, and start no more. The dispatcher is leaving."""
