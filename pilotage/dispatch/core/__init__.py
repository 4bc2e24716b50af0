"""The dispatch core: events go in, and changes and instructions come out.

It has no clock, socket, file or thread. Its caller sets `now`, feeds it any number of events,
and calls `settle`. The changes must be committed before any instruction is carried out.
"""

from collections.abc import Mapping
from random import Random

from pilotage.dispatch.core import clients, takeover, workers
from pilotage.dispatch.core.graph import admission, cancelling, verdicts
from pilotage.dispatch.core.instructions import GiveBack, Instructions, Poll
from pilotage.dispatch.core.placement import assign
from pilotage.dispatch.core.pools import allocations, scaling, sites
from pilotage.dispatch.core.state import State
from pilotage.ledger.records import Changes, Recorded, Snapshot
from pilotage.providers.outcomes import Handle, Status, Submitted, Unknown
from pilotage.site import Site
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

    def restore(self, snapshot: Snapshot, specs: admission.Specs) -> None:
        takeover.restore(self.state, snapshot, specs)

    def configure(self, configs: list[Site]) -> None:
        sites.configure(self.state, configs)

    def worker_hello(self, hello: m.WorkerHello) -> bool:
        return workers.on_hello(self.state, hello)

    def client_hello(self, hello: m.ClientHello, configs: list[Site]) -> bool:
        return clients.on_hello(self.state, hello, configs)

    def from_worker(self, peer: str, message: m.Message) -> None:
        """A message from the worker's connection or from its spool."""
        state = self.state
        worker = state.workers.get(peer)
        if isinstance(message, m.Obituary):
            workers.on_obituary(state, message)
        elif worker is None:
            return
        elif isinstance(message, m.Results):
            workers.on_results(state, worker, message)
        elif isinstance(message, m.Running):
            workers.on_running(state, worker, message)
        elif isinstance(message, m.Heartbeat) and worker.connected:
            workers.on_heartbeat(state, worker, message)
        elif isinstance(message, m.Progress):
            workers.on_progress(state, worker, message)
        elif isinstance(message, m.Goodbye):
            workers.on_goodbye(state, worker, message)

    def spool_read(self, peer: str) -> None:
        if worker := self.state.workers.get(peer):
            workers.on_spool_read(self.state, worker)

    def submit(
        self, peer: str, message: m.Submit, known: Mapping[bytes, Recorded], specs: admission.Specs
    ) -> None:
        admission.on_submit(self.state, self.state.clients[peer], message, known, specs)

    def join(self, peer: str, message: m.Join, known: Mapping[int, Recorded]) -> None:
        admission.on_join(self.state, self.state.clients[peer], message, known)

    def resume(
        self,
        peer: str,
        unsuccessful: list[Recorded],
        known: Mapping[bytes, Recorded],
        specs: admission.Specs,
    ) -> None:
        admission.on_resume(self.state, self.state.clients[peer], unsuccessful, known, specs)

    def cancel(
        self, peer: str, message: m.Cancel, known: Mapping[int, Recorded], specs: admission.Specs
    ) -> None:
        for recorded in known.values():
            admission.on_obsolete(self.state, recorded, specs)
        cancelling.on_cancel(self.state, self.state.clients[peer], message)

    def dismiss(self) -> None:
        clients.dismiss(self.state)

    def leave(self, peer: str, message: m.Leave) -> None:
        clients.on_leave(self.state, self.state.clients[peer], message)

    def disconnected(self, peer: str, why: str) -> None:
        state = self.state
        state.out.outgoing.pop(peer, None)
        if client := state.clients.get(peer):
            clients.on_disconnect(state, client)
        elif (worker := state.workers.get(peer)) and worker.connected:
            workers.on_hung_up(state, worker, why)

    def submitted(self, name: str, outcome: Submitted) -> None:
        allocations.on_submitted(self.state, name, outcome)

    def polled(
        self, effect: Poll, listing: Mapping[Handle, Status] | Unknown, logs: Mapping[int, str]
    ) -> None:
        site = self.state.sites[effect.site]
        for number in logs.keys() & site.allocations.keys():
            site.allocations[number].log = logs[number]
        allocations.on_polled(self.state, site, listing)

    def given_back(self, effect: GiveBack, outcome: Unknown | None) -> None:
        site = self.state.sites[effect.site]
        allocations.on_given_back(self.state, site, effect.handles, outcome is not None)

    def next_wake(self) -> float:
        """When `settle` next has something to do, if no event comes first."""
        polls = (site.next_poll for site in self.state.sites.values() if site.poll_began is None)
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
        if state.no_room:
            clients.halt_for_room(state)
        assign.place(state)
        if state.cancellations:
            cancelling.reply(state)
        if due or state.review:
            state.review = False
            scaling.review(state)
        clients.finish_closing(state)
        instructions, state.out = state.out, Instructions()
        return instructions
