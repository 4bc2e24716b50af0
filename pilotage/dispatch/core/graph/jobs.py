"""Creating, restarting and finishing jobs. A finished job is forgotten: the ledger has it."""

from pilotage.dispatch.core import transitions
from pilotage.dispatch.core.graph import watching
from pilotage.dispatch.core.placement import leases, queues
from pilotage.dispatch.core.state import State
from pilotage.dispatch.core.state.clients import Client
from pilotage.dispatch.core.state.graph import WAITING, Job
from pilotage.ledger.records import Outcome
from pilotage.wire.messages import CANCELLED, DONE, STRANDED, Detail, Finished, Spec


def create(state: State, spec: Spec) -> Job:
    job = state.graph.jobs[state.graph.next_id] = Job(state.graph.next_id, spec)
    state.graph.next_id += 1
    state.changes.counts[spec.step, WAITING] += 1
    transitions.record_job(state, job)
    return job


def restart(state: State, job: Job) -> None:
    """Start a job that holds no lease afresh, whether it had finished or not."""
    queues.dequeue(state, job)
    state.graph.jobs[job.id] = job
    state.queues.faults.pop(job.id, None)
    state.queues.delayed.pop(job.id, None)
    stale = (job.history or {}).get("stale")
    job.history = {"stale": stale} if stale else None
    job.fence += 1
    transitions.move_job(state, job, WAITING)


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


def _conclude(state: State, job: Job, end: str, outcome: Outcome) -> None:
    assert job.worker is None
    queues.dequeue(state, job)
    del state.graph.jobs[job.id]
    if state.queues.faults or state.queues.delayed or state.graph.stranded:
        for table in (state.queues.faults, state.queues.delayed, state.graph.stranded):
            table.pop(job.id, None)
    state.changes.outcomes.append(outcome)
    transitions.move_job(state, job, end)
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
        and state.graph.jobs.get(dependant.id) is dependant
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
    summary = dependency_summary(job.label, end, (outcome.detail or {}).get("summary", ""))
    affected = waiting_on(state, job)
    while affected:  # A loop, since a chain may be longer than Python's stack.
        dependant = affected.pop()
        if dependant.id not in state.graph.jobs:
            continue
        if dependant.worker:  # Superseded, and its old attempt is still dying.
            cancel(state, dependant)
            continue
        outcome = without_attempt(dependant, CANCELLED, "dependency", summary)
        _conclude(state, dependant, CANCELLED, outcome)
        affected += waiting_on(state, dependant)


def dependency_summary(dependency: str, end: str, why: str = "") -> str:
    if end == CANCELLED:
        return f"it depends on {dependency}, which was cancelled or never ran"
    return f"it depends on {dependency}, which failed" + (f": {why}" if why else "")


def cancel(state: State, job: Job) -> None:
    """Cancel the job: now, or once its attempt is dead."""
    if job.worker:
        job.note(fate="cancel")
        transitions.record_job(state, job)
        leases.kill(state, job)
    else:
        finish(state, job, CANCELLED, without_attempt(job, CANCELLED, "cancel", "it was cancelled"))


def strand(state: State, job: Job, why: str) -> None:
    """Give a job and its dependants a site error, and park them."""
    stranded = [job]
    while stranded:
        job = stranded.pop()
        if job.id in state.graph.stranded:
            continue
        state.graph.stranded[job.id] = why
        for client in job.watchers:
            tell(state, client, STRANDED, without_attempt(job, STRANDED, "site", why))
        watching.set_watchers(state, job, ())
        stranded += waiting_on(state, job)
