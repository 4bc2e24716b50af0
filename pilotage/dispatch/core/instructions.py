"""What the core asks for. Nothing here may be done before the turn's changes are committed."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from pilotage.ledger.records import Size
from pilotage.providers.outcomes import Handle
from pilotage.site import Site
from pilotage.wire.messages import Extra, Message, PlanEnded


class Grant(NamedTuple):
    """A `Lease`, less the payloads that the ledger holds."""

    jobs: list[int]
    fences: list[int]
    attempts: list[int]
    specs: list[str]
    additions: list[Extra | None]


class Replay(NamedTuple):
    """A `Finished` for jobs that ended earlier, less the outcomes that the ledger holds."""

    jobs: list[int]
    states: list[str]


class ChildEnds(NamedTuple):
    """Rows for `ChildrenEnded`, less the outcomes that the ledger holds."""

    parents: list[int]
    fences: list[int]
    keys: list[bytes]
    jobs: list[int]
    states: list[str]


class Ask(NamedTuple):
    site: str
    config: Site
    number: int
    name: str
    exclude: tuple[str, ...]
    size: Size


class Poll(NamedTuple):
    site: str
    config: Site
    prefix: str
    known: list[Handle]
    unheard: list[int]  # The allocations that have no worker so far, whose logs may say why.


class GiveBack(NamedTuple):
    site: str
    config: Site
    handles: list[Handle]


class ReadSpool(NamedTuple):
    worker: str
    allocation: int | None


class HangUp(NamedTuple):
    peer: str


class StartPlanner(NamedTuple):
    """In place of any earlier one."""

    name: str
    first: bool  # For its request. Later planners only carry on.


class StopPlanner(NamedTuple):
    ending: PlanEnded


class RunFinal(NamedTuple):
    number: int
    exit_code: int


Outgoing = Message | Grant | Replay | ChildEnds
Effect = Ask | Poll | GiveBack | ReadSpool | HangUp | StartPlanner | StopPlanner | RunFinal
_Batch = TypeVar("_Batch", bound=Outgoing)


@dataclass
class Instructions:
    outgoing: dict[str, list[Outgoing]] = field(default_factory=dict)
    effects: list[Effect] = field(default_factory=list)

    def send(self, peer: str, message: Outgoing) -> None:
        self.outgoing.setdefault(peer, []).append(message)

    def batch(self, peer: str, kind: type[_Batch]) -> _Batch:
        """A message to whose columns a job can be added: the peer's last, if it is of this kind."""
        outgoing: list[Any] = self.outgoing.setdefault(peer, [])
        if not outgoing or type(outgoing[-1]) is not kind:
            outgoing.append(kind._make([] for _ in kind._fields))
        message: _Batch = outgoing[-1]
        return message
