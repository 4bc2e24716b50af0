"""Joins the core to the ledger, and keeps the order on which every promise rests:

    decide, commit, check the hold, and only then act.

It has no sockets and no threads, so the simulation drives it as it is.
"""

import time
from collections.abc import Callable, Iterable
from typing import Protocol

from pilotage import site
from pilotage.dispatch.core import Core, events, reasons
from pilotage.dispatch.core.graph import checking
from pilotage.dispatch.core.graph.admission import mentioned_keys
from pilotage.dispatch.core.instructions import Effect
from pilotage.dispatch.net.outgoing import MessageBuilder
from pilotage.dispatch.tracing.checks import Checker, Inquiry, answer_all
from pilotage.dispatch.tracing.recorder import Recorder
from pilotage.dispatch.tracing.rivals import Rivals
from pilotage.ledger.definitions import Definitions
from pilotage.ledger.plans import plan_facts
from pilotage.ledger.store import Ledger
from pilotage.wire import messages as m

_CHECKS_A_TURN = 5_000  # So that heartbeats are answered while a large run is resumed.
_INQUIRIES_A_THREAD = 250


class HoldLapsed(Exception):
    """Another process may hold the run by now, so this one must do nothing more."""


class Edge(Protocol):
    """What a turn does to the world outside the core and the ledger."""

    def send(self, peer: str, message: m.Message) -> None:
        """Queue a message, if the peer is connected."""

    def run(self, effect: Effect) -> None:
        """Start it, and report back to the core later."""

    def inspect(self, inquiries: list[Inquiry]) -> None:
        """Answer them off the loop, and then give them to `TurnRunner.checked`."""


class TurnRunner:
    def __init__(
        self,
        core: Core,
        ledger: Ledger,
        held: Callable[[], bool],
        edge: Edge,
        clock: Callable[[], int] = time.time_ns,
    ) -> None:
        self.core, self.ledger, self._held, self._edge = core, ledger, held, edge
        self.definitions = Definitions(ledger)
        self.recorder = Recorder(ledger, core.state.epoch, core.state.temporary, clock)
        self._checker = Checker(ledger, self.definitions, self.recorder)
        self._rivals: dict[str, Rivals] = {}
        self._echoing: set[str] = set()
        self._messages: list[tuple[str, m.Message]] = []
        self._builder = MessageBuilder(ledger, self.definitions, self.recorder, self._hold_back)
        core.restore(ledger.snapshot(), self.definitions)

    def hello(self, hello: m.WorkerHello | m.ClientHello) -> str | None:
        """The peer's name, if its connection is to be taken in place of any earlier one."""
        if not self.core.accepts(hello):
            return None
        if isinstance(hello, m.ClientHello):
            self.core.handle(events.ClientConnected(hello, list(map(site.decode, hello.sites))))
            if hello.echo:
                self._echoing.add(hello.client)
            return hello.client
        self.core.handle(events.WorkerConnected(hello))
        self._builder.greet(hello)
        return hello.worker

    def disconnected(self, peer: str, why: str) -> None:
        self._builder.forget(peer)
        self._rivals.pop(peer, None)
        self._echoing.discard(peer)
        self.core.handle(events.Disconnected(peer, why))

    def from_worker(self, peer: str, message: m.Message) -> None:
        if isinstance(message, m.Output):
            self.ledger.add_output(message)
            job = self.core.state.graph.jobs.get(message.job)
            for client in job.watchers if job else ():
                if client.connected and client.id in self._echoing:
                    self.core.state.out.send(client.id, message)
        elif isinstance(message, m.Spec):
            self.definitions.add(message, self.core.state.changes)
        elif isinstance(message, m.SubmitChildren):
            known = self._current().by_keys([*message.keys, *_dependencies(message.extras)])
            self.core.handle(events.ChildrenSubmitted(peer, message, known))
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
            core.handle(self._submission(peer, message))
        elif isinstance(message, m.Context | m.Spec):
            self.definitions.add(message, state.changes)
        elif isinstance(message, m.Join):
            ended = [number for number in message.jobs if number not in state.graph.jobs]
            core.handle(events.JobsJoined(peer, message, self._current().by_ids(ended)))
        elif isinstance(message, m.Resume):
            again = self._current().unsuccessful() if message.failed else []
            forced = self._current().by_ids(n for n in message.again if n not in state.graph.jobs)
            again = sorted(
                ({row.id: row for row in again} | forced).values(), key=lambda row: row.id
            )
            known = self.ledger.by_keys(_dependencies(recorded.extra for recorded in again))
            core.handle(events.RunResumed(peer, again, known, forced.keys()))
        elif isinstance(message, m.Plan):
            facts = plan_facts(self._current(), message, core.state.epoch)
            core.handle(events.PlanRequested(peer, message, facts))
        elif isinstance(message, m.Outlook | m.Notice | m.PlanEnded):
            core.handle(events.PlannerReported(peer, message))
        elif isinstance(message, m.Cancel):
            named = self._current().by_ids(message.jobs if message.drop else ())
            core.handle(events.CancelRequested(peer, message, named))
        elif isinstance(message, m.Remember):
            state.changes.facts[message.name] = message.value
        elif isinstance(message, m.Query):
            state.out.send(peer, self._answer(message))
        elif isinstance(message, m.Leave):
            core.handle(events.ClientLeft(peer, message))

    def _submission(self, peer: str, message: m.Submit) -> events.JobsSubmitted:
        ledger = self._current()
        known = ledger.by_keys([*message.keys, *_dependencies(message.extras)])
        done = (
            [row.id for key in message.keys if (row := known.get(key)) and row.state == m.DONE]
            if known
            else []
        )
        rivals = {}
        is_script = not self.core.state.clients.by_id[peer].observer
        if is_script and any(extra and "outputs" in extra for extra in message.extras):
            finder = self._rivals.get(peer) or self._rivals.setdefault(peer, Rivals(ledger))
            for key, jobs in finder.among(message, known).items():
                rivals[key] = [row for row in ledger.by_ids(jobs).values() if row.state != m.DONE]
        return events.JobsSubmitted(peer, message, known, ledger.stored(done), rivals)

    def _current(self) -> Ledger:
        """The ledger, with all that the core has decided so far written to it."""
        state = self.core.state
        if state.changes:
            for note in self.recorder.record(state.changes):
                state.notify("files", note)
            self.ledger.write(self.core.take_changes())
        return self.ledger

    def _answer(self, query: m.Query) -> m.Answer:
        ledger = self._current()
        try:
            if query.name == "waits":
                return m.Answer(query.request, reasons.waits(self.core.state, **query.arguments))
            return m.Answer(query.request, ledger.query(query.name, query.arguments))
        except Exception as error:  # A reader's bad question must not end the run.
            return m.Answer(query.request, None, f"{type(error).__name__}: {error}")

    def check_hold(self) -> None:
        if not self._held():
            raise HoldLapsed

    def turn(self) -> None:
        inquiries = self._check_jobs()
        if self.recorder.begun:  # What the user has to hear about files comes before any ending.
            self._current()
        instructions = self.core.settle()
        ledger = self._current()
        # Building a lease also records what its attempt starts from, so that comes before the
        # commit.
        for peer, outgoing in instructions.outgoing.items():
            self._builder.deliver(peer, outgoing)
        messages, self._messages = self._messages, []
        ledger.commit()
        self.check_hold()
        for peer, message in messages:
            self._edge.send(peer, message)
        for effect in instructions.effects:
            self._edge.run(effect)
        for start in range(0, len(inquiries), _INQUIRIES_A_THREAD):
            self._edge.inspect(inquiries[start : start + _INQUIRIES_A_THREAD])

    def _hold_back(self, peer: str, message: m.Message) -> None:
        self._messages.append((peer, message))

    def _check_jobs(self) -> list[Inquiry]:
        """Answer the core's checks that the ledger alone can settle, and return the others."""
        slow: list[Inquiry] = []
        count = 0
        while count < _CHECKS_A_TURN and (asked := self.core.take_checks()):
            count += len(asked)
            self._current()
            inquiries = self._checker.gather(asked)
            slow += [each for each in inquiries if each.needs_files]
            self.checked(answer_all("", [each for each in inquiries if not each.needs_files]))
        return slow

    def checked(self, inquiries: list[Inquiry]) -> None:
        state, ledger = self.core.state, self._current()
        current = [each for each in inquiries if checking.is_current(state, each.job, each.ticket)]
        attempts = {each.job: state.graph.jobs[each.job].attempt for each in current}
        answers, notes = self._checker.conclude(current, attempts)
        for note in notes:
            state.notify("files", note)
        makers = ledger.by_ids({job for each in answers for job in (*each.remake, *each.unsettled)})
        self.core.handle(events.JobsChecked(answers, makers))


def _dependencies(extras: Iterable[m.Extra | None]) -> list[bytes]:
    return list({key for extra in extras if extra for key in mentioned_keys(extra)})
