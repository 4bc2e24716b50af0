"""Carrying on from the ledger. Every lease is counted afresh from this moment."""

from pilotage import site as site_files
from pilotage.dispatch.core import workers
from pilotage.dispatch.core.graph import admission, jobs
from pilotage.dispatch.core.placement import queues
from pilotage.dispatch.core.pools import allocations, sites
from pilotage.dispatch.core.state import WAITING, Client, Job, State
from pilotage.ledger.records import AllocationRow, Snapshot
from pilotage.providers.outcomes import Handle

# A client can spend 13 s on a call to a frozen holder before it looks for the successor.
_REUNION = 15.0


def restore(state: State, snapshot: Snapshot, specs: admission.Specs) -> None:
    state.next_job, state.next_allocation = snapshot.next_job, snapshot.next_allocation
    state.batches = dict(snapshot.clients)
    for site_row in snapshot.sites:
        sites.add(state, site_row.name, site_files.decode(site_row.site)).active = site_row.active
    for allocation_row in snapshot.allocations:
        _restore_allocation(state, allocation_row)
    for worker_row in snapshot.workers:
        workers.record(state, workers.enrol(state, worker_row.hello), "silent")
    # Stands for the clients of earlier holders: it owns the leases that they left.
    house = Client("")
    for number, spec, status, fence, attempt, worker, tally in snapshot.jobs:
        job = state.jobs[number] = Job(number, specs[spec], WAITING, fence, attempt, None, tally)
        if worker is not None:
            _adopt(state, job, house, worker, status)
    for number, blockers in snapshot.blockers.items():
        job = state.jobs[number]
        # A dependency that has ended badly was done once, or this job would have ended with it.
        job.blockers = {blocker for blocker in blockers if blocker in state.jobs}
        for blocker in job.blockers:
            admission.add_dependant(state.jobs[blocker], job)
    at_work = state.leases or any(a.state not in ("closing", "ended") for a in snapshot.allocations)
    if at_work and not state.temporary:
        state.reunion = state.now + _REUNION
    if state.stay:
        state.clients[house.id] = house
        for job in state.jobs.values():
            jobs.watch(state, job, house)


def _restore_allocation(state: State, row: AllocationRow) -> None:
    site = state.sites[row.site]
    allocation = allocations.add(state, site, row.number, row.name)
    allocation.state, allocation.said, allocation.expected = row.state, row.said, row.expected
    allocation.nodes, allocation.started = tuple(row.nodes), state.now
    if row.id:
        allocation.handle = Handle(row.name, row.id, row.cluster)
        if row.state == "closing":
            site.unwanted.add(allocation.handle)
    # It may have worked and ended while nobody watched, which is no sign of a broken site.
    allocation.adopted = True
    site.next_poll = state.now


def _adopt(state: State, job: Job, house: Client, worker: str, status: str) -> None:
    """A lease is accounted by its lane, so pass the job through one."""
    job.watchers = house.alone
    queues.enqueue(state, job)
    queues.dequeue(state, job)
    job.watchers, job.state = (), status
    lent = [state.workers[w] for w in (job.tally or {}).get("lent", ()) if w in state.workers]
    jobs.take_lease(state, job, state.workers[worker], lent)
