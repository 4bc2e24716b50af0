"""All that can happen to the core. One event carries a whole message, and so a batch of jobs.

`known` is what the ledger holds about the jobs that a message names, since the core forgets the
jobs that have finished.
"""

from collections.abc import Mapping
from typing import NamedTuple

from pilotage.ledger.records import Recorded
from pilotage.providers.outcomes import Handle, Status, Submitted, Unknown
from pilotage.site import Site
from pilotage.wire import messages as m


class SitesChosen(NamedTuple):
    sites: list[Site]


class WorkerConnected(NamedTuple):
    hello: m.WorkerHello


class WorkerReported(NamedTuple):
    worker: str
    message: m.Message  # From the worker's connection, or from its spool.


class SpoolRead(NamedTuple):
    worker: str


class ClientConnected(NamedTuple):
    hello: m.ClientHello
    sites: list[Site]


class JobsSubmitted(NamedTuple):
    client: str
    message: m.Submit
    known: Mapping[bytes, Recorded]


class JobsJoined(NamedTuple):
    client: str
    message: m.Join
    known: Mapping[int, Recorded]


class RunResumed(NamedTuple):
    client: str
    unsuccessful: list[Recorded]
    known: Mapping[bytes, Recorded]


class CancelRequested(NamedTuple):
    client: str
    message: m.Cancel
    known: Mapping[int, Recorded]


class ClientLeft(NamedTuple):
    client: str
    message: m.Leave


class Disconnected(NamedTuple):
    peer: str
    why: str


class StopRequested(NamedTuple):
    """The dispatcher's process was told to end."""


class AskAnswered(NamedTuple):
    allocation: str
    outcome: Submitted


class PollAnswered(NamedTuple):
    site: str
    listing: Mapping[Handle, Status] | Unknown
    logs: Mapping[int, str]  # The end of each log that the poll asked for, by allocation.


class GiveBackAnswered(NamedTuple):
    site: str
    handles: list[Handle]
    outcome: Unknown | None


# fmt: off
Event = (
    WorkerConnected | WorkerReported | SpoolRead | Disconnected | SitesChosen | StopRequested
    | ClientConnected | JobsSubmitted | JobsJoined | RunResumed | CancelRequested | ClientLeft
    | AskAnswered | PollAnswered | GiveBackAnswered
)
# fmt: on
