"""Which clients wait for which jobs. A job that no client waits for is parked, and does not run."""

from pilotage.dispatch.core.placement import leases, queues
from pilotage.dispatch.core.state import State
from pilotage.dispatch.core.state.clients import Client
from pilotage.dispatch.core.state.graph import RUNNING, Job
from pilotage.dispatch.core.state.queues import ReadyQueue
from pilotage.wire.messages import Halt, PlanEnded, Started


def watch(state: State, job: Job, client: Client) -> None:
    """Have the client wait for the job and its dependencies, replacing disconnected clients."""
    watch_one(state, job, client)
    blocked = [job] if job.blockers else None
    while blocked:  # A dependency that stayed parked would keep the job waiting for ever.
        for number in sorted(blocked.pop().blockers or ()):
            blocker = state.graph.jobs[number]
            if client not in blocker.watchers:
                watch_one(state, blocker, client)
                blocked.append(blocker)


def watch_one(state: State, job: Job, client: Client) -> None:
    """Like `watch`, but leave the job's dependencies as they are."""
    state.graph.stranded.pop(job.id, None)
    if client not in job.watchers:
        if job.watchers:
            set_watchers(state, job, (*(c for c in job.watchers if c.connected), client))
        else:
            job.watchers = client.alone
            client.jobs += 1
            if job.worker:
                _charge_owner(job)
    if job.state == RUNNING and client.connected:
        state.out.batch(client.id, Started).jobs.append(job.id)
    queues.enqueue(state, job)


def unwatch(state: State, job: Job, client: Client) -> None:
    """Park the job and stop its attempt, unless another client waits for it."""
    set_watchers(state, job, tuple(c for c in job.watchers if c is not client))
    queues.enqueue(state, job)
    if not job.watchers:
        leases.kill(state, job)


def set_watchers(state: State, job: Job, watchers: tuple[Client, ...]) -> None:
    queues.dequeue(state, job)
    for client in job.watchers:
        client.jobs -= 1
    for client in watchers:
        client.jobs += 1
    job.watchers = watchers[0].alone if len(watchers) == 1 else watchers
    if job.worker and watchers:
        _charge_owner(job)


def _charge_owner(job: Job) -> None:
    """Count a lease against the job's new owner, so that `max_workers` outlasts a takeover."""
    assert job.queue is not None
    before, owner, shape = job.queue.owner, job.watchers[0], job.shape
    for client, sign in () if job.lending else ((before, -1), (owner, 1)):
        client.leases += sign
        client.cores += sign * shape.cores
    job.queue = ReadyQueue(owner, shape)


def park(state: State, client: Client) -> None:
    if client.jobs:
        for job in [job for job in state.graph.jobs.values() if client in job.watchers]:
            unwatch(state, job, client)
    state.pools.review = True


def halt(state: State, exit_code: int, text: str) -> None:
    """Tell every client with unfinished jobs that they cannot run."""
    state.changes.notices.append(("halt", text))
    if state.plans.active:
        state.plans.halted = PlanEnded(exit_code, text, True)
    for client in state.clients.by_id.values():
        if client.jobs:
            if client.connected:
                state.out.send(client.id, Halt(exit_code, text))
            park(state, client)
