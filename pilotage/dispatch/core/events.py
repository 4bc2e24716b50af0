"""All that can happen to the core. One event carries a whole message, and so a batch of jobs.

`known` is what the ledger holds about the jobs that a message names, since the core forgets the
jobs that have finished.
"""

from collections.abc import Collection, Mapping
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


class ChildrenSubmitted(NamedTuple):
    worker: str
    message: m.SubmitChildren
    known: Mapping[bytes, Recorded]


class SpoolRead(NamedTuple):
    worker: str


class ClientConnected(NamedTuple):
    hello: m.ClientHello
    sites: list[Site]


class JobsSubmitted(NamedTuple):
    client: str
    message: m.Submit
    known: Mapping[bytes, Recorded]
    stored: Collection[int] = ()  # The known jobs whose results lie in blobs, which may be gone.
    # By key: unfinished jobs of earlier scripts that declare one of the same outputs.
    rivals: Mapping[bytes, list[Recorded]] = {}


class Checked(NamedTuple):
    job: int
    ticket: int
    must_run: bool
    reason: str
    remake: list[int]  # The jobs whose temporary files it would need first.
    unsettled: list[int]  # The makers of such files that were not done, so that no answer holds.
    inherits: bool = False  # It changes an earlier job's files, so each attempt needs a check.


class JobsChecked(NamedTuple):
    answers: list[Checked]
    known: Mapping[int, Recorded]


class PlanRequested(NamedTuple):
    client: str
    message: m.Plan
    facts: dict[str, str]


class PlannerReported(NamedTuple):
    client: str
    message: m.Outlook | m.Notice | m.PlanEnded


class PlannerExited(NamedTuple):
    client: str
    said: str


class FinalRan(NamedTuple):
    number: int
    problem: str


class CarryOn(NamedTuple):
    """The dispatcher was started to finish the plan that the ledger records."""


class JobsJoined(NamedTuple):
    client: str
    message: m.Join
    known: Mapping[int, Recorded]


class RunResumed(NamedTuple):
    client: str
    unsuccessful: list[Recorded]
    known: Mapping[bytes, Recorded]
    again: Collection[int] = ()  # Those of them that are to run whatever their traces say.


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
    | JobsChecked | PlanRequested | PlannerReported | PlannerExited | FinalRan | CarryOn
    | ChildrenSubmitted | AskAnswered | PollAnswered | GiveBackAnswered
)
# fmt: on
