"""The dispatch core: events go in, and changes and instructions come out.

It has no clock, socket, file or thread. Its caller sets `now`, gives any number of events to
`handle`, and calls `settle`. The changes must be committed before any instruction is carried out.
"""

from collections.abc import Mapping
from random import Random

from pilotage.dispatch.core import clients, events, takeover, workers
from pilotage.dispatch.core.graph import admission, cancelling, nodes, verdicts
from pilotage.dispatch.core.instructions import Instructions
from pilotage.dispatch.core.placement import assign
from pilotage.dispatch.core.pools import allocations, scaling, sites
from pilotage.dispatch.core.state import State
from pilotage.ledger.records import Changes, Snapshot
from pilotage.wire import messages as m

TICK = 0.25
"""How often, in seconds, the core wants to hear that time has passed."""


class Core:
    def __init__(
        self,
        run_id: str,
        epoch: int,
        now: float,
        *,
        stay: bool = False,
        temporary: bool = False,
        seed: int = 0,
    ) -> None:
        self.state = State(run_id, epoch, stay, temporary, Random(seed), now, now)
        self._next_tick = now

    def restore(self, snapshot: Snapshot, specs: Mapping[str, m.Spec]) -> None:
        self.state.graph.specs = specs
        takeover.restore(self.state, snapshot)

    def accepts(self, hello: m.WorkerHello | m.ClientHello) -> bool:
        """Whether to take a connection that opens with this hello."""
        if isinstance(hello, m.WorkerHello):
            return not workers.is_stale(self.state, hello)
        return self.state.closing is None

    def handle(self, event: events.Event) -> None:
        state, known_clients = self.state, self.state.clients.by_id
        match event:
            case events.WorkerReported(sender, message):
                workers.on_message(state, sender, message)
            case events.JobsSubmitted(sender, message, known):
                admission.on_submit(state, known_clients[sender], message, known)
            case events.JobsJoined(sender, message, known):
                admission.on_join(state, known_clients[sender], message, known)
            case events.RunResumed(sender, unsuccessful, known):
                admission.on_resume(state, known_clients[sender], unsuccessful, known)
            case events.CancelRequested(sender, message, known):
                for recorded in known.values():
                    admission.on_obsolete(state, recorded)
                cancelling.on_cancel(state, known_clients[sender], message)
            case events.ClientConnected(hello, configs):
                clients.on_hello(state, hello, configs)
            case events.ClientLeft(sender, message):
                clients.on_leave(state, known_clients[sender], message)
            case events.WorkerConnected(hello):
                workers.on_hello(state, hello)
            case events.SpoolRead(sender):
                if worker := state.workers.by_id.get(sender):
                    workers.on_spool_read(state, worker)
            case events.Disconnected(peer, why):
                state.out.outgoing.pop(peer, None)
                if client := known_clients.get(peer):
                    clients.on_disconnect(state, client)
                elif (worker := state.workers.by_id.get(peer)) and worker.connected:
                    workers.on_hung_up(state, worker, why)
            case events.AskAnswered(name, outcome):
                allocations.on_submitted(state, name, outcome)
            case events.PollAnswered():
                allocations.on_polled(state, event)
            case events.GiveBackAnswered():
                allocations.on_given_back(state, event)
            case events.SitesChosen(configs):
                sites.configure(state, configs)
            case events.StopRequested():
                clients.dismiss(state)

    def next_wake(self) -> float:
        """When `settle` next has something to do, if no event comes first."""
        polls = (
            pool.next_poll for pool in self.state.pools.by_name.values() if pool.poll_began is None
        )
        return min([self._next_tick, *polls])

    def take_changes(self) -> Changes:
        changes, self.state.changes = self.state.changes, Changes()
        return changes

    def settle(self) -> Instructions:
        """Decide what the events since the last call lead to."""
        state = self.state
        due = state.now >= self.next_wake()
        if state.now >= self._next_tick:
            self._next_tick = state.now + TICK
            for part in (workers, verdicts, assign, clients):
                part.on_tick(state)
        if state.clients.disk_full:
            clients.halt_for_full_disk(state)
        assign.place(state)
        if state.nodes.undecided and (due or state.nodes.changed):
            nodes.review(state)
            assign.place(state)
        if state.graph.cancellations:
            cancelling.reply(state)
        if due or state.pools.review:
            state.pools.review = False
            scaling.review(state)
        clients.finish_closing(state)
        instructions, state.out = state.out, Instructions()
        return instructions
