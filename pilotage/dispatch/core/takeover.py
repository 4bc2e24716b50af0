"""Rebuilds the state from the ledger. Every lease's time is counted afresh from this moment."""

from typing import Any

from pilotage import site as site_files
from pilotage.dispatch.core import plans, transitions, workers
from pilotage.dispatch.core.graph import jobs, watching
from pilotage.dispatch.core.placement import leases, queues
from pilotage.dispatch.core.pools import allocations, sites
from pilotage.dispatch.core.state import State
from pilotage.dispatch.core.state.clients import Client
from pilotage.dispatch.core.state.graph import WAITING, Job
from pilotage.dispatch.core.state.plans import Plan
from pilotage.dispatch.core.state.queues import ReadyQueue
from pilotage.ledger.records import AllocationRow, Snapshot
from pilotage.providers.outcomes import Handle
from pilotage.wire.messages import PlanEnded

# A client can spend 13 s on a call to a frozen holder before it looks for the successor.
_RECONNECT_TIME = 15.0


def restore(state: State, snapshot: Snapshot) -> None:
    state.graph.next_id, state.pools.next_number = snapshot.next_job, snapshot.next_allocation
    state.clients.batches = dict(snapshot.clients)
    for site_row in snapshot.sites:
        sites.add(state, site_row.name, site_files.decode(site_row.site)).active = site_row.active
    for allocation_row in snapshot.allocations:
        _restore_allocation(state, allocation_row)
    for worker_row in snapshot.workers:
        workers.record(state, workers.register(state, worker_row.hello), "silent")
    # Stands for the clients of earlier holders: it owns the leases that they left.
    inherited_owner = Client("")
    for row in snapshot.jobs:
        spec = state.graph.specs[row.spec]
        job = Job(row.id, spec, WAITING, row.fence, row.attempt, None, row.history)
        state.graph.jobs[row.id] = job
        if row.worker is not None:
            _adopt(state, job, inherited_owner, row.worker, row.state)
    for number, blockers in snapshot.blockers.items():
        job = state.graph.jobs[number]
        # A dependency that has ended badly was done once, or this job would have ended with it.
        job.blockers = set()
        for blocker in blockers:
            if blocker in state.graph.jobs:
                jobs.block(job, state.graph.jobs[blocker])
        if job.worker and job.blockers:
            state.graph.overtaken[job] = None
    for job in state.graph.jobs.values():
        if job.history and not job.worker:
            _restore_waits(state, job, job.history)
    state.graph.last_of_format_1 = snapshot.last_of_format_1
    if snapshot.plan:
        ending = PlanEnded(**snapshot.ending) if snapshot.ending else None
        state.plans.current = Plan(snapshot.plan["signature"], bool(snapshot.plan["final"]), ending)
    at_work = state.workers.leases or any(
        a.state not in ("closing", "ended") for a in snapshot.allocations
    )
    if at_work and not state.temporary:
        state.clients.expected_until = state.now + _RECONNECT_TIME
    if state.stay:
        state.clients.by_id[inherited_owner.id] = inherited_owner
        for job in state.graph.jobs.values():
            watching.watch(state, job, inherited_owner)
        plans.carry_on(state)


def _restore_waits(state: State, job: Job, history: dict[str, Any]) -> None:
    for number in history.get("waits", ()):
        if number in state.graph.jobs:
            jobs.block(job, state.graph.jobs[number])
    if "remade" in history:  # Which jobs it waits for is found out again.
        job.note(remade=None, check=True, again=history.get("why", ""))
        transitions.record_job(state, job)


def _restore_allocation(state: State, row: AllocationRow) -> None:
    pool = state.pools.by_name[row.site]
    allocation = allocations.add(state, pool, row.number, row.name, row.size)
    allocation.state, allocation.said, allocation.expected = row.state, row.said, row.expected
    allocation.nodes, allocation.started = tuple(row.nodes), state.now
    if row.id:
        allocation.handle = Handle(row.name, row.id, row.cluster)
        if row.state == "closing":
            pool.unwanted.add(allocation.handle)
    # It may have worked and ended while nobody watched, which is no sign of a broken site.
    allocation.adopted = True
    pool.next_poll = state.now


def _adopt(state: State, job: Job, inherited_owner: Client, worker: str, status: str) -> None:
    job.shape, job.state = queues.shape_of(state, job), status
    job.queue = ReadyQueue(inherited_owner, job.shape)
    lent = [
        state.workers.by_id[w]
        for w in (job.history or {}).get("lent", ())
        if w in state.workers.by_id
    ]
    leases.take_lease(state, job, state.workers.by_id[worker], lent)
