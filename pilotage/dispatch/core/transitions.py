"""Every change of state that a job or an allocation may make. The manual shows the same tables.

A change is checked here and added to `state.changes`, so it is committed before anyone hears of it.
The rest of the core keeps these rules:

- A job has at most one lease, and each lease has a higher fence than the one before.
- A lease ends only through `leases.end_lease`, on evidence that the attempt is dead.
- A job that starts afresh gets a new fence at once, so that no earlier report can finish it.
- The intent to ask for an allocation, or to give it back, is recorded before the scheduler's call.
"""

from pilotage.dispatch.core.state import State
from pilotage.dispatch.core.state.graph import Job
from pilotage.dispatch.core.state.pools import Allocation
from pilotage.ledger.records import AllocationRow, JobRow
from pilotage.providers.outcomes import Handle

# The states that may follow each state. The first is the one in which they all begin.
JOB = {
    "waiting": {"waiting", "leased", "done", "failed", "cancelled", "dropped"},
    "leased": {"running", "waiting", "done", "failed", "cancelled", "dropped"},
    "running": {"waiting", "done", "failed", "cancelled", "dropped"},
    "done": {"waiting", "dropped"},
    "failed": {"waiting", "dropped"},
    "cancelled": {"waiting", "dropped"},
    "dropped": {"waiting"},
}
ALLOCATION = {
    "asked": {"queued", "running", "closing", "ended"},
    "queued": {"running", "closing", "ended"},
    "running": {"queued", "closing", "ended"},
    "closing": {"ended"},
    "ended": set(),
}


def move_job(state: State, job: Job, to: str) -> None:
    assert to in JOB[job.state], f"{job.label} cannot go from {job.state} to {to}"
    counts, step = state.changes.counts, job.spec.step
    counts[step, job.state] -= 1
    counts[step, to] += 1
    job.state = to
    record_job(state, job)


def record_job(state: State, job: Job) -> None:
    worker = job.worker.id if job.worker else None
    row = JobRow(job.id, job.spec.id, job.state, job.fence, job.attempt, worker, job.history)
    state.changes.jobs[job.id] = row


def move_allocation(state: State, allocation: Allocation, to: str, said: str = "") -> None:
    """`to` may be its present state, when only the scheduler's explanation is new."""
    was = allocation.state
    assert to in {was, *ALLOCATION[was]}, f"{allocation.name} cannot go from {was} to {to}"
    allocation.state, allocation.said = to, said
    record_allocation(state, allocation)


def record_allocation(state: State, allocation: Allocation) -> None:
    handle = allocation.handle or Handle(allocation.name, "")
    state.changes.allocations[allocation.number] = AllocationRow(
        allocation.number,
        allocation.name,
        allocation.pool.name,
        allocation.state,
        handle.id,
        handle.cluster,
        allocation.said,
        allocation.expected,
        allocation.nodes,
        allocation.size,
    )
