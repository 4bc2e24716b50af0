"""Joins the core to the ledger, and keeps the order on which every promise rests:

    decide, commit, check the hold, and only then act.

It has no sockets and no threads, so the simulation drives it as it is.
"""

from collections.abc import Callable, Iterable
from typing import Protocol

from pilotage import site
from pilotage.dispatch.core import Core, events
from pilotage.dispatch.core.graph.admission import dependency_keys
from pilotage.dispatch.core.instructions import Effect, MoveAside
from pilotage.dispatch.net.outgoing import MessageBuilder
from pilotage.ledger.definitions import Definitions
from pilotage.ledger.store import Ledger
from pilotage.wire import messages as m


class HoldLapsed(Exception):
    """Another process may hold the run by now, so this one must do nothing more."""


class Edge(Protocol):
    """What a turn does to the world outside the core and the ledger."""

    def send(self, peer: str, message: m.Message) -> None:
        """Queue a message, if the peer is connected."""

    def run(self, effect: Effect) -> None:
        """Start it, and report back to the core later."""

    def move_aside(self, job: int, attempt: int, directory: str, paths: list[str]) -> None: ...


class TurnRunner:
    def __init__(self, core: Core, ledger: Ledger, held: Callable[[], bool], edge: Edge) -> None:
        self.core, self.ledger, self._held, self._edge = core, ledger, held, edge
        self.definitions = Definitions(ledger)
        self._builder = MessageBuilder(ledger, self.definitions, edge.send)
        core.restore(ledger.snapshot(), self.definitions)

    def hello(self, hello: m.WorkerHello | m.ClientHello) -> str | None:
        """The peer's name, if its connection is to be taken in place of any earlier one."""
        if not self.core.accepts(hello):
            return None
        if isinstance(hello, m.ClientHello):
            self.core.handle(events.ClientConnected(hello, list(map(site.decode, hello.sites))))
            return hello.client
        self.core.handle(events.WorkerConnected(hello))
        self._builder.greet(hello)
        return hello.worker

    def disconnected(self, peer: str, why: str) -> None:
        self._builder.forget(peer)
        self.core.handle(events.Disconnected(peer, why))

    def from_worker(self, peer: str, message: m.Message) -> None:
        if isinstance(message, m.Output):
            self.ledger.add_output(message)
        else:
            self.core.handle(events.WorkerReported(peer, message))

    def from_client(self, peer: str, message: m.Message) -> None:
        core, state = self.core, self.core.state
        if isinstance(message, m.Heartbeat):
            # Also after a goodbye, or a slow closing would be taken for a frozen dispatcher.
            state.out.send(peer, message)
        elif peer not in state.clients.by_id:
            return  # It has said goodbye.
        elif isinstance(message, m.Submit):
            known = self._current().by_keys([*message.keys, *_dependencies(message.extras)])
            core.handle(events.JobsSubmitted(peer, message, known))
        elif isinstance(message, m.Context | m.Spec):
            self.definitions.add(message, state.changes)
        elif isinstance(message, m.Join):
            ended = [number for number in message.jobs if number not in state.graph.jobs]
            core.handle(events.JobsJoined(peer, message, self._current().by_ids(ended)))
        elif isinstance(message, m.Resume):
            again = self._current().unsuccessful() if message.failed else []
            known = self.ledger.by_keys(_dependencies(recorded.extra for recorded in again))
            core.handle(events.RunResumed(peer, again, known))
        elif isinstance(message, m.Cancel):
            if message.stamps:
                message = message._replace(jobs=self._still_stamped(message))
            ended = [n for n in message.jobs if message.force and n not in state.graph.jobs]
            core.handle(events.CancelRequested(peer, message, self._current().by_ids(ended)))
        elif isinstance(message, m.Remember):
            state.changes.facts[message.name] = message.value
        elif isinstance(message, m.Query):
            state.out.send(peer, self._answer(message))
        elif isinstance(message, m.Leave):
            core.handle(events.ClientLeft(peer, message))

    def _current(self) -> Ledger:
        """The ledger, with all that the core has decided so far written to it."""
        if self.core.state.changes:
            self.ledger.write(self.core.take_changes())
        return self.ledger

    def _still_stamped(self, cancel: m.Cancel) -> list[int]:
        meant = dict(zip(cancel.jobs, cancel.stamps, strict=True))
        known = self._current().by_ids(cancel.jobs)
        return [n for n, job in known.items() if (job.extra or {}).get("stamp") == meant[n]]

    def _answer(self, query: m.Query) -> m.Answer:
        ledger = self._current()
        try:
            return m.Answer(query.request, ledger.query(query.name, query.arguments))
        except Exception as error:  # A reader's bad question must not end the run.
            return m.Answer(query.request, None, f"{type(error).__name__}: {error}")

    def check_hold(self) -> None:
        if not self._held():
            raise HoldLapsed

    def turn(self) -> None:
        instructions = self.core.settle()
        ledger = self._current()
        for aside in instructions.asides:
            self._move_aside(aside)
        ledger.commit()
        self.check_hold()
        for peer, outgoing in instructions.outgoing.items():
            self._builder.deliver(peer, outgoing)
        for effect in instructions.effects:
            self._edge.run(effect)

    def _move_aside(self, aside: MoveAside) -> None:
        outcomes = self.ledger.outcomes([aside.job])
        if not outcomes:
            return  # It was superseded while leased, and never started.
        recorded = (outcomes[0].detail or {}).get("outputs", aside.declared)
        directory = self.definitions.context_of(aside.spec).directory
        self.check_hold()
        self._edge.move_aside(aside.job, aside.attempt, directory, recorded)


def _dependencies(extras: Iterable[m.Extra | None]) -> list[bytes]:
    return list({key for extra in extras if extra for key in dependency_keys(extra)})
