"""The dispatch core: events go in, and changes and instructions come out.

It has no clock, socket, file or thread. Its caller sets `now`, gives any number of events to
`handle`, and calls `settle`. The changes must be committed before any instruction is carried out.
"""

from collections.abc import Mapping
from random import Random

from pilotage.dispatch.core import clients, events, plans, takeover, workers
from pilotage.dispatch.core.graph import (
    admission,
    cancelling,
    checking,
    children,
    jobs,
    nodes,
    verdicts,
)
from pilotage.dispatch.core.instructions import Instructions
from pilotage.dispatch.core.placement import assign
from pilotage.dispatch.core.pools import allocations, release, scaling, sites
from pilotage.dispatch.core.state import State
from pilotage.dispatch.core.state.graph import Job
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
        children.restore(self.state)

    def accepts(self, hello: m.WorkerHello | m.ClientHello) -> bool:
        """Whether to take a connection that opens with this hello."""
        if isinstance(hello, m.WorkerHello):
            return not workers.is_stale(self.state, hello)
        return self.state.closing is None and not plans.is_stale(self.state, hello.client)

    def handle(self, event: events.Event) -> None:
        state, known_clients = self.state, self.state.clients.by_id
        match event:
            case events.WorkerReported(sender, message):
                workers.on_message(state, sender, message)
            case events.JobsSubmitted():
                admission.on_submit(state, event)
            case events.JobsChecked(answers, known):
                checking.on_checked(state, answers, known)
            case events.ChildrenSubmitted(sender, message, known):
                children.on_submit(state, sender, message, known)
            case events.JobsJoined(sender, message, known):
                admission.on_join(state, known_clients[sender], message, known)
            case events.RunResumed():
                admission.on_resume(state, event)
            case events.CancelRequested(sender, message, known) if message.drop:
                cancelling.on_drop(state, known_clients[sender], message, known)
            case events.CancelRequested(sender, message):
                cancelling.on_cancel(state, known_clients[sender], message)
                if message.everything:
                    plans.end(state, m.PlanEnded(1, "The run was cancelled."))
            case events.PlanRequested(sender, message, facts):
                plans.on_request(state, known_clients[sender], message, facts)
            case events.PlannerReported(sender, message):
                plans.on_report(state, sender, message)
            case events.PlannerExited(sender, said):
                plans.on_planner_exit(state, sender, said)
            case events.FinalRan(number, problem):
                plans.on_final_ran(state, number, problem)
            case events.CarryOn():
                plans.carry_on(state)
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
        return self.state.now if self.state.graph.unchecked else min([self._next_tick, *polls])

    def take_checks(self) -> list[tuple[Job, int]]:
        """The jobs that may not have to run, each with a ticket. Answer with `JobsChecked`."""
        asked, self.state.graph.unchecked = self.state.graph.unchecked, []
        return [each for each in asked if checking.is_current(self.state, each[0].id, each[1])]

    def take_changes(self) -> Changes:
        changes, self.state.changes = self.state.changes, Changes()
        return changes

    def settle(self) -> Instructions:
        """Decide what the events since the last call lead to."""
        state = self.state
        due = state.now >= self.next_wake()
        if state.now >= self._next_tick:
            self._next_tick = state.now + TICK
            for part in (workers, verdicts, checking, children, assign, clients):
                part.on_tick(state)
        if state.clients.disk_full:
            clients.halt_for_full_disk(state)
        children.settle(state)
        if state.pools.any_ranged and state.queues.ready and state.closing is None:
            release.before_placing(state)
        assign.place(state)
        if state.nodes.undecided and (due or state.nodes.changed):
            nodes.review(state)
            assign.place(state)
        if state.graph.cancellations:
            cancelling.reply(state)
        if due or state.pools.review:
            state.pools.review = False
            scaling.review(state)
        if halted := state.plans.halted:
            state.plans.halted = None
            plans.end(state, halted)
        if state.graph.reused:
            jobs.tell_reuse(state)
        clients.finish_closing(state)
        instructions, state.out = state.out, Instructions()
        return instructions
