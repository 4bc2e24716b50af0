"""Every change of a job's state.

    waiting -> leased -> running -> done | failed | cancelled
       ^---------+----------+          |
       +-------------------------------+   (submitted again)

The rules:
- A job has at most one lease, and each lease has a higher fence than the one before.
- A lease ends only through `end_lease`, whose callers have evidence that the attempt is dead.
- A job that starts afresh gets a new fence at once, so that no earlier report can finish it.
- Each change is written to `state.changes` here, and so is committed before anyone hears of it.
- A finished job is forgotten. The ledger answers for it.
"""

from collections.abc import Sequence
from typing import Any

from pilotage.dispatch.core.instructions import Grant, MoveAside
from pilotage.dispatch.core.placement import fit, queues
from pilotage.dispatch.core.state import (
    LEASED,
    RUNNING,
    WAITING,
    Client,
    Job,
    ReadyQueue,
    State,
    Worker,
)
from pilotage.ledger.records import Outcome
from pilotage.wire.messages import (
    CANCELLED,
    DONE,
    STRANDED,
    Detail,
    Extra,
    Finished,
    Kill,
    Spec,
    Started,
)


def record(state: State, job: Job) -> None:
    worker = job.worker.id if job.worker else None
    row = (job.id, job.spec.id, job.state, job.fence, job.attempt, worker, job.tally)
    state.changes.jobs[job.id] = row


def _move(state: State, job: Job, to: str) -> None:
    counts, step = state.changes.counts, job.spec.step
    counts[step, job.state] -= 1
    counts[step, to] += 1
    job.state = to
    record(state, job)


def note(job: Job, **facts: Any) -> None:
    """Add to the job's tally, for its next change of state to record. None removes a fact."""
    merged = {**(job.tally or {}), **facts}
    job.tally = {name: value for name, value in merged.items() if value is not None} or None


def is_outdated(job: Job) -> bool:
    return job.tally is not None and "outdated" in job.tally


def create(state: State, spec: Spec) -> Job:
    job = state.jobs[state.next_job] = Job(state.next_job, spec)
    state.next_job += 1
    state.changes.counts[spec.step, WAITING] += 1
    record(state, job)
    return job


def restart(state: State, job: Job) -> None:
    """Start a job that holds no lease afresh, whether it had finished or not."""
    queues.dequeue(state, job)
    state.jobs[job.id] = job
    state.faults.pop(job.id, None)
    state.delayed.pop(job.id, None)
    stale = (job.tally or {}).get("stale")
    job.tally = {"stale": stale} if stale else None
    job.fence += 1
    _move(state, job, WAITING)


def respecify(state: State, job: Job, spec: Spec) -> None:
    queues.dequeue(state, job)
    state.changes.counts[job.spec.step, job.state] -= 1
    state.changes.counts[spec.step, job.state] += 1
    job.spec = spec
    record(state, job)


def watch(state: State, job: Job, client: Client) -> None:
    """The client waits for the job, in place of any that vanished, and for what blocks it."""
    watch_alone(state, job, client)
    blocked = [job] if job.blockers else None
    while blocked:  # A dependency that stayed parked would keep the job waiting for ever.
        for number in sorted(blocked.pop().blockers or ()):
            blocker = state.jobs[number]
            if client not in blocker.watchers:
                watch_alone(state, blocker, client)
                blocked.append(blocker)


def watch_alone(state: State, job: Job, client: Client) -> None:
    """As `watch`, but whatever blocks the job stays as it is."""
    state.stranded.pop(job.id, None)
    if client not in job.watchers:
        if job.watchers:
            _set_watchers(state, job, (*(c for c in job.watchers if c.connected), client))
        else:
            job.watchers = client.alone
            client.jobs += 1
            if job.worker:
                _charge_owner(job)
    if job.state == RUNNING and client.connected:
        state.out.batch(client.id, Started, lambda: Started([])).jobs.append(job.id)
    queues.enqueue(state, job)


def unwatch(state: State, job: Job, client: Client) -> None:
    """The job is parked, and its attempt stopped, unless another client waits for it."""
    _set_watchers(state, job, tuple(c for c in job.watchers if c is not client))
    queues.enqueue(state, job)
    if not job.watchers:
        kill(state, job)


def _set_watchers(state: State, job: Job, watchers: tuple[Client, ...]) -> None:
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
    assert job.lane is not None
    before, owner, shape = job.lane.owner, job.watchers[0], job.lane.shape
    for client, sign in ((before, -1), (owner, 1)):
        client.leases += sign
        client.cores += sign * shape.cores
    job.lane = ReadyQueue(owner, shape)


def kill(state: State, job: Job) -> None:
    """Ask for the attempt's end. The lease stays until the worker reports it."""
    if job.worker and job.worker.connected:
        order = state.out.batch(job.worker.id, Kill, lambda: Kill([], []))
        order.jobs.append(job.id)
        order.fences.append(job.fence)


def _no_grant() -> Grant:
    return Grant([], [], [], [], {})


def lease(state: State, job: Job, worker: Worker, others: Sequence[Worker] = ()) -> None:
    """Lease a queued job to the worker. A multi-node job also occupies the `others`."""
    queues.dequeue(state, job)
    job.fence += 1
    job.attempt += 1
    take_lease(state, job, worker, others)
    grant = state.out.batch(worker.id, Grant, _no_grant)
    grant.jobs.append(job.id)
    grant.fences.append(job.fence)
    grant.attempts.append(job.attempt)
    grant.specs.append(job.spec.id)
    if job.tally or others:
        grant.additions[job.id] = _prepare(state, job, worker, others)
    _move(state, job, LEASED)


def _prepare(state: State, job: Job, worker: Worker, others: Sequence[Worker]) -> Extra:
    tally, additions = job.tally or {}, Extra()
    if "memory" in tally:
        additions["memory"] = max(tally["memory"], job.spec.memory)
    if "stale" in tally:
        state.out.asides.append(MoveAside(job.id, *tally["stale"]))
    if others:
        additions["nodes"] = [node.hello.node for node in (worker, *others)]
    note(job, stale=None, lent=[other.id for other in others] or None)
    return additions


def take_lease(state: State, job: Job, worker: Worker, others: Sequence[Worker]) -> None:
    """Account for a lease, new or adopted from an earlier holder."""
    lane = job.lane
    assert lane is not None
    job.worker = worker
    worker.leases[job.id] = job
    fit.occupy(worker, lane.shape, 1)
    if others:
        state.lent[job.id] = list(others)
        for other in others:
            fit.occupy(other, lane.shape, 1)
    lane.owner.leases += 1
    lane.owner.cores += lane.shape.cores
    state.leases += 1


def start(state: State, job: Job) -> None:
    _move(state, job, RUNNING)
    for client in job.watchers:
        if client.connected:
            state.out.batch(client.id, Started, lambda: Started([])).jobs.append(job.id)


def end_lease(state: State, job: Job) -> None:
    """Free what a dead attempt held. The caller then requeues or finishes the job."""
    worker, lane = job.worker, job.lane
    assert worker is not None and lane is not None
    del worker.leases[job.id]
    job.worker = None
    fit.occupy(worker, lane.shape, -1)
    for other in state.lent.pop(job.id, ()):
        fit.occupy(other, lane.shape, -1)
        fit.refile(state, other)
    lane.owner.leases -= 1
    lane.owner.cores -= lane.shape.cores
    state.leases -= 1


def requeue(state: State, job: Job) -> None:
    _move(state, job, WAITING)
    queues.enqueue(state, job)


def without_attempt(job: Job, verdict: str, cause: str, summary: str) -> Outcome:
    return (job.id, job.attempt, None, verdict, 0, 0, 0, Detail(cause=cause, summary=summary), b"")


def label(job: Job) -> str:
    return f"job {job.id} ({job.spec.step})"


def _no_news() -> Finished:
    return Finished([], [], [], [], [])


def tell(state: State, client: Client, end: str, outcome: Outcome) -> None:
    if client.connected:
        news = state.out.batch(client.id, Finished, _no_news)
        news.jobs.append(outcome[0])
        news.states.append(end)
        news.attempts.append(outcome[1])
        news.results.append(outcome[8] if client.values or end != DONE else b"")
        news.details.append(outcome[7])


def _conclude(state: State, job: Job, end: str, outcome: Outcome) -> None:
    assert job.worker is None
    queues.dequeue(state, job)
    del state.jobs[job.id]
    if state.faults or state.delayed or state.stranded:
        for table in (state.faults, state.delayed, state.stranded):
            table.pop(job.id, None)
    state.changes.outcomes.append(outcome)
    _move(state, job, end)
    for client in job.watchers:
        client.jobs -= 1
        tell(state, client, end, outcome)
    job.watchers = ()


def waiting_on(state: State, job: Job) -> list[Job]:
    """The job's dependants, less those that have ended or been redefined since."""
    return [
        dependant
        for dependant in job.dependants or ()
        if dependant.blockers
        and job.id in dependant.blockers
        and state.jobs.get(dependant.id) is dependant
    ]


def finish(state: State, job: Job, end: str, outcome: Outcome) -> None:
    """Record the job's one outcome, and pass it on to what depends on it."""
    _conclude(state, job, end, outcome)
    if not job.dependants:
        return
    if end == DONE:
        for dependant in waiting_on(state, job):
            assert dependant.blockers is not None
            dependant.blockers.discard(job.id)
            queues.enqueue(state, dependant)
        return
    summary = dependency_summary(label(job), end, (outcome[7] or {}).get("summary", ""))
    doomed = waiting_on(state, job)
    while doomed:  # A loop, since a chain may be longer than Python's stack.
        dependant = doomed.pop()
        if dependant.id not in state.jobs:
            continue
        if dependant.worker:  # Superseded, and its old attempt is still dying.
            cancel(state, dependant)
            continue
        outcome = without_attempt(dependant, CANCELLED, "dependency", summary)
        _conclude(state, dependant, CANCELLED, outcome)
        doomed += waiting_on(state, dependant)


def dependency_summary(dependency: str, end: str, why: str = "") -> str:
    if end == CANCELLED:
        return f"it depends on {dependency}, which was cancelled or never ran"
    return f"it depends on {dependency}, which failed" + (f": {why}" if why else "")


def cancel(state: State, job: Job) -> None:
    """Cancel the job: now, or once its attempt is dead."""
    if job.worker:
        note(job, fate="cancel")
        record(state, job)
        kill(state, job)
    else:
        finish(state, job, CANCELLED, without_attempt(job, CANCELLED, "cancel", "it was cancelled"))


def strand(state: State, job: Job, why: str) -> None:
    """Give a job and its dependants a site error, and park them."""
    stranded = [job]
    while stranded:
        job = stranded.pop()
        if job.id in state.stranded:
            continue
        state.stranded[job.id] = why
        for client in job.watchers:
            tell(state, client, STRANDED, without_attempt(job, STRANDED, "site", why))
        _set_watchers(state, job, ())
        stranded += waiting_on(state, job)
