"""Granting and ending leases, and counting what they take from workers and clients."""

from collections.abc import Sequence
from typing import Any

from pilotage.dispatch.core import transitions
from pilotage.dispatch.core.instructions import Grant
from pilotage.dispatch.core.placement import fit, queues
from pilotage.dispatch.core.state import State
from pilotage.dispatch.core.state.graph import LEASED, RUNNING, Job
from pilotage.dispatch.core.state.workers import Worker
from pilotage.wire.messages import Extra, Interrupt, Kill, Started


def lease(state: State, job: Job, worker: Worker, others: Sequence[Worker] = ()) -> None:
    """Lease a queued job to the worker. A multi-node job also occupies the `others`."""
    queues.dequeue(state, job)
    job.fence += 1
    job.attempt += 1
    take_lease(state, job, worker, others)
    grant = state.out.batch(worker.id, Grant)
    grant.jobs.append(job.id)
    grant.fences.append(job.fence)
    grant.attempts.append(job.attempt)
    grant.specs.append(job.spec.id)
    unusual = job.history or others or worker.slots
    grant.additions.append(_prepare(state, job, worker, others) if unusual else None)
    transitions.move_job(state, job, LEASED)


def _prepare(state: State, job: Job, worker: Worker, others: Sequence[Worker]) -> Extra:
    history, additions = job.history or {}, Extra()
    if "memory" in history or "grown_memory" in history:
        additions["memory"] = job.memory
    if "grown_time" in history:
        additions["time"] = job.time
    if "why" in history:
        additions["why"] = history["why"]
    if "own_gpu" in history:
        additions["gpus"] = 1
    if worker.slots:
        additions["slots"] = worker.slots
    if others:
        additions["nodes"] = [node.hello.node for node in (worker, *others)]
    if history or others:
        job.note(why=None, again=None, waits=None, lent=[other.id for other in others] or None)
    return additions


def take_lease(state: State, job: Job, worker: Worker, others: Sequence[Worker]) -> None:
    """Account for a lease, new or adopted from an earlier holder."""
    queue = job.queue
    assert queue is not None
    job.worker, job.since = worker, state.now
    if job.shape.at_once:
        state.queues.running[job.shape.step] += 1
    worker.leases[job.id] = job
    fit.occupy(worker, job, 1)
    if others:
        state.workers.lent[job.id] = list(others)
        for other in others:
            fit.occupy(other, job, 1)
    queue.owner.leases += 1
    queue.owner.cores += job.shape.cores
    state.workers.leases += 1


def start(state: State, job: Job) -> None:
    transitions.move_job(state, job, RUNNING)
    for client in job.watchers:
        if client.connected:
            state.out.batch(client.id, Started).jobs.append(job.id)


def lend(state: State, job: Job, lending: bool) -> None:
    """Free a waiting job's share of its workers, or take it back even if that overbooks them."""
    assert job.worker is not None and job.queue is not None
    if lending == job.lending:
        return
    job.lending, sign = lending, -1 if lending else 1
    for worker in (job.worker, *state.workers.lent.get(job.id, ())):
        fit.occupy(worker, job, sign)
        fit.reindex(state, worker)
    if job.shape.at_once:  # Or a step that calls itself would wait for ever.
        state.queues.running[job.shape.step] += sign
    job.queue.owner.leases += sign
    job.queue.owner.cores += sign * job.shape.cores


def end_lease(state: State, job: Job) -> None:
    """Free what a dead attempt held. The caller then requeues or finishes the job."""
    worker, queue = job.worker, job.queue
    assert worker is not None and queue is not None
    if job.lending:
        lend(state, job, False)
    del worker.leases[job.id]
    job.worker = None
    if job.shape.at_once:
        state.queues.running[job.shape.step] -= 1
    fit.occupy(worker, job, -1)
    for other in state.workers.lent.pop(job.id, ()):
        fit.occupy(other, job, -1)
        fit.reindex(state, other)
    queue.owner.leases -= 1
    queue.owner.cores -= job.shape.cores
    state.workers.leases -= 1


def kill(state: State, job: Job) -> None:
    """Ask for the attempt's end. The lease stays until the worker reports it."""
    if job.worker and job.worker.connected:
        kind = Interrupt if job.history and job.history.get("fate") == "stop" else Kill
        order: Any = state.out.batch(job.worker.id, kind)
        order.jobs.append(job.id)
        order.fences.append(job.fence)
