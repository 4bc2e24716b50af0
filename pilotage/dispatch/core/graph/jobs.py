"""Creating, restarting and finishing jobs. A finished job is forgotten: the ledger has it."""

from pilotage.dispatch.core import transitions
from pilotage.dispatch.core.graph import watching
from pilotage.dispatch.core.instructions import Replay
from pilotage.dispatch.core.placement import leases, queues
from pilotage.dispatch.core.state import State
from pilotage.dispatch.core.state.clients import Client
from pilotage.dispatch.core.state.graph import WAITING, Job
from pilotage.ledger.records import Outcome, Recorded
from pilotage.wire.messages import (
    CANCELLED,
    DONE,
    DROPPED,
    STRANDED,
    Detail,
    Finished,
    Reused,
    Spec,
    Welcome,
)

# What a job's history keeps when it starts afresh.
_LASTING = ("judged", "again", "why", "waits", "parent", "anew", "grown_memory", "grown_time")


def create(state: State, spec: Spec) -> Job:
    job = state.graph.jobs[state.graph.next_id] = Job(state.graph.next_id, spec)
    state.graph.next_id += 1
    state.changes.counts[spec.step, WAITING] += 1
    transitions.record_job(state, job)
    return job


def recall(state: State, row: Recorded) -> Job:
    """The core's own record of an unfinished job, or else one made from the ledger's."""
    if job := state.graph.jobs.get(row.id):
        return job
    # It may have ended since the row was read, when a job that it depends on was cancelled.
    last = state.changes.jobs.get(row.id) or row
    spec = state.graph.specs[last.spec]
    return Job(row.id, spec, last.state, last.fence, last.attempt, None, last.history)


def restart(state: State, job: Job, **facts: object) -> None:
    """Start a job that holds no lease afresh, whether it had finished or not."""
    queues.dequeue(state, job)
    state.graph.jobs[job.id] = job
    state.graph.checks.pop(job.id, None)
    state.queues.faults.pop(job.id, None)
    state.queues.delayed.pop(job.id, None)
    history = job.history or {}
    job.history = {name: history[name] for name in _LASTING if name in history} or None
    if facts or "recheck" in history:
        job.note(**{"check": history.get("recheck"), **facts})
    job.fence += 1
    if ("round" in history or "anew" in history) and (job.state == DONE or facts.get("again")):
        job.note(anew=job.fence)  # Its children's results are as much in doubt as its own.
    transitions.move_job(state, job, WAITING)


def block(job: Job, dependency: Job) -> None:
    job.blockers = job.blockers if job.blockers is not None else set()
    if dependency.id not in job.blockers:
        job.blockers.add(dependency.id)
        if dependency.dependants is None:
            dependency.dependants = []
        dependency.dependants.append(job)


def respecify(state: State, job: Job, spec: Spec) -> None:
    queues.dequeue(state, job)
    state.changes.counts[job.spec.step, job.state] -= 1
    state.changes.counts[spec.step, job.state] += 1
    job.spec = spec
    transitions.record_job(state, job)


def requeue(state: State, job: Job) -> None:
    transitions.move_job(state, job, WAITING)
    queues.enqueue(state, job)


def retry(state: State, job: Job, outcome: Outcome) -> None:
    """Record how an attempt ended, and queue the job for another."""
    state.changes.outcomes.append(outcome)
    requeue(state, job)


def without_attempt(job: Job, verdict: str, cause: str, summary: str) -> Outcome:
    return Outcome(job.id, job.attempt, None, verdict, detail=Detail(cause=cause, summary=summary))


def tell(state: State, client: Client, end: str, outcome: Outcome) -> None:
    if client.connected:
        news = state.out.batch(client.id, Finished)
        news.jobs.append(outcome.job)
        news.states.append(end)
        news.attempts.append(outcome.attempt)
        news.results.append(outcome.result if client.values or end != DONE else b"")
        news.details.append(outcome.detail)


def replay(state: State, client: Client, number: int, end: str) -> None:
    """Tell the client of an end whose outcome the ledger has."""
    news = state.out.batch(client.id, Replay)
    news.jobs.append(number)
    news.states.append(CANCELLED if end == DROPPED else end)


def _conclude(state: State, job: Job, end: str, outcome: Outcome | None) -> None:
    assert job.worker is None
    if job.order is not None:
        queues.dequeue(state, job)
    del state.graph.jobs[job.id]
    if state.queues.near:
        state.queues.near.pop(job.id, None)
    if state.queues.faults or state.queues.delayed or state.graph.stranded or state.graph.checks:
        for table in (
            state.queues.faults,
            state.queues.delayed,
            state.graph.stranded,
            state.graph.checks,
        ):
            table.pop(job.id, None)
    if outcome:
        state.changes.outcomes.append(outcome)
    transitions.move_job(state, job, DROPPED if job.history and "drop" in job.history else end)
    is_child = job.history is not None and "parent" in job.history
    if is_child or job.id in state.graph.families:
        state.graph.ended_relatives.append((job, end))
    for client in job.watchers:
        client.jobs -= 1
        if is_child:
            continue
        if outcome:
            tell(state, client, end, outcome)
        elif client.connected:
            replay(state, client, job.id, end)
    job.watchers = ()


def reuse(state: State, job: Job) -> None:
    """End a job without running it, since its last result still holds."""
    job.note(check=None, accept=None, why=None, waits=None)
    for client in job.watchers:
        if client.connected and client.values:
            state.graph.reused[client] = state.graph.reused.get(client, 0) + 1
    _conclude(state, job, DONE, None)
    _release(state, job, waiting_on(state, job))


def tell_reuse(state: State) -> None:
    for client, count in state.graph.reused.items():
        # It comes first, since a script may exit as soon as it has heard of its last job.
        outgoing = state.out.outgoing.setdefault(client.id, [])
        outgoing.insert(int(bool(outgoing) and type(outgoing[0]) is Welcome), Reused(count))
    state.graph.reused.clear()


def _release(state: State, job: Job, dependants: list[Job]) -> None:
    for dependant in dependants:
        assert dependant.blockers is not None
        dependant.blockers.discard(job.id)
        queues.enqueue(state, dependant)


def waiting_on(state: State, job: Job) -> list[Job]:
    """The job's dependants, less those that have ended or been redefined since."""
    return [
        dependant
        for dependant in job.dependants or ()
        if dependant.blockers
        and job.id in dependant.blockers
        and state.graph.jobs.get(dependant.id) is dependant
    ]


def finish(state: State, job: Job, end: str, outcome: Outcome) -> None:
    """Record the job's one outcome, and pass it on to what depends on it."""
    if end == DONE and (job.blockers or (job.history and "recheck" in job.history)):
        # It was submitted again while it ran, so its result may be out of date already.
        state.changes.outcomes.append(outcome)
        restart(state, job, check=True)
        queues.enqueue(state, job)
        return
    _conclude(state, job, end, outcome)
    if not job.dependants:
        return
    if end == DONE:
        dependants = waiting_on(state, job)
        if outcome.worker and outcome.detail and outcome.detail.get("blobs"):
            state.queues.near.update((each.id, outcome.worker) for each in dependants)
        _release(state, job, dependants)
        return
    summary = dependency_summary(job.label, end, (outcome.detail or {}).get("summary", ""))
    affected = _needing(state, job)
    while affected:  # A loop, since a chain may be longer than Python's stack.
        dependant = affected.pop()
        if dependant.id not in state.graph.jobs:
            continue
        if dependant.worker:  # Superseded, and its old attempt is still dying.
            cancel_for_dependency(state, dependant)
            continue
        outcome = without_attempt(dependant, CANCELLED, "dependency", summary)
        _conclude(state, dependant, CANCELLED, outcome)
        affected += _needing(state, dependant)


def _needing(state: State, job: Job) -> list[Job]:
    """The dependants that cannot run without the job. Those that only wait for its end go on."""
    dependants = waiting_on(state, job)
    patient = [each for each in dependants if job.id in (each.history or {}).get("waits", ())]
    _release(state, job, patient)
    return waiting_on(state, job) if patient else dependants


def dependency_summary(dependency: str, end: str, why: str = "") -> str:
    if end == CANCELLED:
        return f"it depends on {dependency}, which was cancelled or never ran"
    return f"it depends on {dependency}, which failed" + (f": {why}" if why else "")


def cancel(state: State, job: Job) -> None:
    """Cancel the job: now, or once its attempt is dead."""
    if job.worker:
        job.note(fate="cancel", recheck=None)
        transitions.record_job(state, job)
        leases.kill(state, job)
    else:
        finish(state, job, CANCELLED, without_attempt(job, CANCELLED, "cancel", "it was cancelled"))


def cancel_for_dependency(state: State, job: Job) -> None:
    """Stop a running job whose dependency has failed since. Whatever it reports is out of date."""
    job.blockers = None
    job.note(outdated=True)
    cancel(state, job)


def drop(state: State, job: Job) -> None:
    """Take a job, finished or not, out of the run's counts. Its files and its trace stay."""
    if job.id in state.graph.jobs:
        job.note(drop=True, recheck=None)
        cancel(state, job)
    elif job.state != DROPPED:
        transitions.move_job(state, job, DROPPED)


def stop(state: State, job: Job, progress: bytes = b"") -> None:
    """Like `cancel`, but an attempt may clean up, and submitting the job again changes nothing."""
    if job.worker:
        job.note(fate="stop", recheck=None)
        transitions.record_job(state, job)
        leases.kill(state, job)
    else:
        job.note(stopped=True)
        outcome = without_attempt(job, CANCELLED, "stopped", "it was stopped")
        outcome.result = progress
        finish(state, job, CANCELLED, outcome)


def strand(state: State, job: Job, why: str) -> None:
    """Give a job and its dependants a site error, and park them."""
    stranded = [job]
    while stranded:
        job = stranded.pop()
        if job.id in state.graph.stranded:
            continue
        state.graph.stranded[job.id] = why
        for client in job.watchers if job.parent is None else ():
            tell(state, client, STRANDED, without_attempt(job, STRANDED, "site", why))
        watching.set_watchers(state, job, ())
        stranded += waiting_on(state, job)
