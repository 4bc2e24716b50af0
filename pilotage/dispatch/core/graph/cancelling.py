"""Cancelling jobs. Without force, a leased job is cancelled only if its worker hands it back."""

from collections.abc import Mapping

from pilotage.dispatch.core.graph import jobs, watching
from pilotage.dispatch.core.state import State
from pilotage.dispatch.core.state.clients import Client
from pilotage.dispatch.core.state.graph import LEASED, WAITING, Cancellation, Job
from pilotage.ledger.records import Recorded
from pilotage.wire.messages import CANCELLED, GROUP, Cancel, Cancelled, Recall

_ANSWER_TIME = 5.0  # A worker that has not answered by then may have started the job.


def on_drop(state: State, client: Client, cancel: Cancel, known: Mapping[int, Recorded]) -> None:
    # They are all found first, since dropping one job may end another that depends on it.
    for job in [jobs.recall(state, known[number]) for number in sorted(known, reverse=True)]:
        jobs.drop(state, job)
    running = sum(number in state.graph.jobs for number in known)
    state.out.send(client.id, Cancelled(cancel.request, running))
    state.pools.review = True


def on_cancel(state: State, client: Client, cancel: Cancel) -> None:
    if cancel.everything or cancel.step is not None:
        chosen = [
            j for j in state.graph.jobs.values() if cancel.everything or j.spec.step == cancel.step
        ]
    else:
        chosen = [
            state.graph.jobs[number] for number in set(cancel.jobs) if number in state.graph.jobs
        ]
    pending = Cancellation(client, cancel.request, state.now + _ANSWER_TIME)
    # Latest first, so that a dependant is recorded as cancelled by the user, not by its dependency.
    for job in sorted(chosen, key=lambda job: -job.id):
        if job.id not in state.graph.jobs:
            pending.count += job.spec.step != GROUP
        elif cancel.force:
            (jobs.stop if cancel.stop else jobs.cancel)(state, job)
            pending.count += job.spec.step != GROUP
        elif job.state == WAITING or (job.state == LEASED and _is_shared(job, client)):
            _withdraw(state, job, client)
            pending.count += 1
        elif job.state == LEASED and job.worker and job.worker.connected:
            recall = state.out.batch(job.worker.id, Recall)
            recall.jobs.append(job.id)
            recall.fences.append(job.fence)
            pending.jobs.add(job.id)
    state.graph.cancellations.append(pending)
    state.pools.review = True


def _is_shared(job: Job, client: Client) -> bool:
    return any(other.connected and other is not client for other in job.watchers)


def _withdraw(state: State, job: Job, client: Client) -> None:
    """Cancel an unstarted job, but only for this client if another waits for it too."""
    if not _is_shared(job, client):
        jobs.cancel(state, job)
        return
    dropped = [(job, "cancel", "it was cancelled")]
    while dropped:
        job, cause, summary = dropped.pop()
        if client in job.watchers:
            watching.unwatch(state, job, client)
            jobs.tell(
                state, client, CANCELLED, jobs.without_attempt(job, CANCELLED, cause, summary)
            )
            summary = jobs.dependency_summary(job.label, CANCELLED)
            dropped += [(later, "dependency", summary) for later in jobs.waiting_on(state, job)]


def on_answer(state: State, job: Job) -> None:
    """A worker has said what became of a leased job."""
    for pending in state.graph.cancellations:
        if job.id in pending.jobs:
            pending.jobs.remove(job.id)
            if job.state == WAITING:
                _withdraw(state, job, pending.client)
                pending.count += 1


def reply(state: State) -> None:
    for pending in list(state.graph.cancellations):
        if not pending.jobs or state.now >= pending.deadline:
            state.graph.cancellations.remove(pending)
            state.out.send(pending.client.id, Cancelled(pending.request, pending.count))
