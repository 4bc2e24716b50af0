"""Workers: their hellos, their reports, and when their attempts are known to be dead.

A dropped connection proves nothing. A silent worker's leases end only when it or its guard says so,
on the scheduler's proof, or after the guard's deadline. Its spool is always read first.
"""

from math import inf

from pilotage.dispatch.core.graph import cancelling, children, verdicts
from pilotage.dispatch.core.instructions import HangUp, ReadSpool
from pilotage.dispatch.core.placement import fit, leases, queues
from pilotage.dispatch.core.pools import allocations
from pilotage.dispatch.core.state import State
from pilotage.dispatch.core.state.graph import LEASED, RUNNING, WAITING, Job
from pilotage.dispatch.core.state.workers import Worker
from pilotage.ledger.records import Outcome, WorkerRow
from pilotage.wire import gpus
from pilotage.wire import messages as m

_MARGIN = 1.1  # The guard counts from a heartbeat's sending, by a clock that may run slower.
_MISSED = 4  # Heartbeat intervals of silence, after which a connection is given up.


def record(state: State, worker: Worker, status: str, said: str = "") -> None:
    state.changes.workers[worker.id] = WorkerRow(worker.hello, status, said)


def register(state: State, hello: m.WorkerHello) -> Worker:
    allocation = state.pools.allocations.get(hello.allocation)
    worker = Worker(hello.worker, hello, allocation, state.now)
    worker.free_gpus = [gpus.WHOLE] * hello.gpus
    state.workers.by_id[worker.id] = worker
    worker.stopping = bool(hello.allocation) and allocation is None
    if hello.time_left is not None:
        worker.span = hello.time_left
    if allocation:
        allocations.on_worker(state, allocation, worker)
    else:
        queues.add_limit(state, hello.memory)
    renew(state, worker)
    return worker


def renew(state: State, worker: Worker) -> None:
    worker.heard = state.now
    worker.overdue = state.now + _MISSED * m.heartbeat_interval(worker.hello.lease)
    worker.deadline = state.now + worker.hello.lease * _MARGIN


def is_stale(state: State, hello: m.WorkerHello) -> bool:
    """Whether later news has overtaken this hello, so that its list of leases is out of date."""
    worker = state.workers.by_id.get(hello.worker)
    return worker is not None and bool(worker.dead or hello.link <= worker.hello.link)


def on_hello(state: State, hello: m.WorkerHello) -> None:
    worker = state.workers.by_id.get(hello.worker)
    # The first `time_left` is kept, since it says how long a whole allocation is.
    time_left = worker.hello.time_left if worker else hello.time_left
    stored = hello._replace(jobs=[], fences=[], time_left=time_left)
    worker = worker or register(state, stored)
    worker.hello, worker.connected, worker.stalled = stored, True, False
    worker.suspects = frozenset()
    if hello.time_left is not None:
        worker.ends = state.now + hello.time_left
    renew(state, worker)
    record(state, worker, "connected")
    state.out.outgoing[worker.id] = [m.Welcome(state.epoch)]
    _reconcile(state, worker, set(zip(hello.jobs, hello.fences, strict=True)))
    if worker.stopping or state.closing is not None:
        allocations.stop(state, worker, "its allocation is no longer wanted")
    # What it prefetched before may wait behind a long job. `reindex` undoes this if there is none.
    state.workers.prefetching[worker], worker.reported = None, state.now
    fit.reindex(state, worker)
    state.pools.review = True


def on_message(state: State, sender: str, message: m.Message) -> None:
    worker = state.workers.by_id.get(sender)
    match message:
        case m.Obituary():
            on_obituary(state, message)
        case m.Results() if worker:
            on_results(state, worker, message)
        case m.Running() if worker:
            on_running(state, worker, message)
        case m.Heartbeat() if worker and worker.connected:
            renew(state, worker)
            state.out.send(worker.id, message)
        case m.Progress() if worker:
            on_progress(state, worker, message)
        case m.AwaitChildren():
            children.on_await(state, sender, message)
        case m.CancelChildren():
            children.on_cancel(state, sender, message)
        case m.Goodbye(reason) if worker:
            remove(state, worker, reason)


def _reconcile(state: State, worker: Worker, held: set[tuple[int, int]]) -> None:
    for job in list(worker.leases.values()):
        if (job.id, job.fence) not in held:
            verdict = m.UNSTARTED if job.state == LEASED else m.INTERRUPTED
            _lose(state, job, worker, verdict, "its worker no longer had the lease")
        elif job.history and "fate" in job.history:
            leases.kill(state, job)
    stale = sorted(held - {(job.id, job.fence) for job in worker.leases.values()})
    if stale:
        state.out.send(worker.id, m.Kill([job for job, _ in stale], [fence for _, fence in stale]))


def _lose(state: State, job: Job, worker: Worker, verdict: str, why: str) -> None:
    detail = m.Detail(cause="lost", summary=why)
    outcome = Outcome(job.id, job.attempt, worker.id, verdict, detail=detail)
    verdicts.judge(state, job, worker, outcome)
    fit.reindex(state, worker)
    if state.graph.cancellations:
        cancelling.on_answer(state, job)


def on_running(state: State, worker: Worker, running: m.Running) -> None:
    for number, fence in zip(running.jobs, running.fences, strict=True):
        if (job := worker.leases.get(number)) and job.fence == fence:
            if job.state != RUNNING:
                leases.start(state, job)
            cancelling.on_answer(state, job)


def on_progress(state: State, worker: Worker, progress: m.Progress) -> None:
    if (job := worker.leases.get(progress.job)) and job.fence == progress.fence:
        for client in job.watchers:
            if client.connected and client.values:
                state.out.send(client.id, progress)


def would_accept(state: State, worker: str, number: int, fence: int) -> Job | None:
    """The job, if this worker's report that it is done would be its outcome."""
    job = state.graph.jobs.get(number)
    if job is None or job.fence != fence or job.is_outdated:
        return None
    # A job that was given up and has not been leased again still takes its late result.
    return job if job.state == WAITING or (job.worker and job.worker.id == worker) else None


def on_results(state: State, worker: Worker, results: m.Results) -> None:
    for number, fence, verdict, start, duration, peak, result, detail in zip(*results, strict=True):
        # A paused worker can wake after its job was leased again, so compare the fences.
        job = worker.leases.get(number)
        if job is None or job.fence != fence:
            job = would_accept(state, worker.id, number, fence) if verdict == m.DONE else None
            if job is None:
                continue
        outcome = Outcome(
            number, job.attempt, worker.id, verdict, start, duration, peak, detail, result
        )
        if job.worker is None:
            verdicts.succeed(state, job, worker, outcome)
            continue
        verdicts.judge(state, job, worker, outcome)
        if verdict != m.UNSTARTED:
            worker.stalled = False
        if state.graph.cancellations:
            cancelling.on_answer(state, job)
    worker.reported = state.now
    if worker.allocation:
        worker.allocation.used = True
    fit.reindex(state, worker)
    if worker.connected:
        state.out.send(worker.id, m.Acknowledge(results.jobs, results.fences))


def on_obituary(state: State, obituary: m.Obituary) -> None:
    worker = state.workers.by_id.get(obituary.worker)
    if worker is None or worker.dead:
        return
    worker.suspects = frozenset(worker.leases if obituary.suspects is None else obituary.suspects)
    worker.dead = "its worker died" if worker.suspects else "its worker was stopped"
    if worker.connected:
        state.out.effects.append(HangUp(worker.id))
        worker.connected = False
        fit.reindex(state, worker)
    # It may have finished jobs while it had no dispatcher, so read its spool before removing it.
    worker.deadline = state.now
    if worker.spool_due != inf:
        _read_spool(state, worker)


def remove(state: State, worker: Worker, why: str) -> None:
    """Forget a worker whose attempts are all dead."""
    if worker.connected:
        state.out.effects.append(HangUp(worker.id))
    worker.connected = False
    said = worker.dead or why
    for job in list(worker.leases.values()):
        _lose(state, job, worker, m.SUSPECT if job.id in worker.suspects else m.INTERRUPTED, said)
    fit.reindex(state, worker)
    record(state, worker, "gone", said)
    del state.workers.by_id[worker.id]
    if worker.allocation:
        del worker.allocation.workers[worker.id]
        if not worker.allocation.workers:
            allocations.retire(state, worker.allocation, why)
    state.pools.review = True


def on_hung_up(state: State, worker: Worker, why: str) -> None:
    # The way its allocation ends shows whether a job killed it, unless other nodes keep that alive.
    # Then suspect its jobs if it closes its connection for good. A lost node just falls silent.
    if worker.allocation and worker.allocation.node_count > 1:
        worker.suspects = frozenset(worker.leases)
    on_disconnect(state, worker, why)


def on_disconnect(state: State, worker: Worker, why: str) -> None:
    worker.connected = False
    fit.reindex(state, worker)
    record(state, worker, "silent", why)
    if worker.allocation:
        allocations.poll_soon(state, worker.allocation.pool)


def on_spool_read(state: State, worker: Worker) -> None:
    """The spool has been handled. Remove the worker if its deadline passed before the read."""
    worker.spool_due = state.now + m.heartbeat_interval(worker.hello.lease)
    if worker.connected or worker.spool_asked < worker.deadline or _is_suspended(worker):
        return
    allocation = worker.allocation
    ended = allocation is not None and allocation.state == "ended"
    why = allocation.said if allocation and ended else f"no word from {worker.hello.node}"
    remove(state, worker, why)


def _is_suspended(worker: Worker) -> bool:
    return worker.allocation is not None and worker.allocation.suspended and not worker.dead


def on_tick(state: State) -> None:
    now = state.now
    troubled = [  # Filtered without a function call for each, since there may be thousands.
        worker
        for worker in state.workers.by_id.values()
        if now > worker.overdue
        or not worker.connected
        or (worker.allocation and worker.allocation.suspended)
    ]
    for worker in troubled:
        silent = now > worker.overdue
        if _is_suspended(worker):
            renew(state, worker)
        elif worker.connected and silent:
            state.out.effects.append(HangUp(worker.id))
            on_disconnect(state, worker, "it missed its heartbeats")
        elif not worker.connected:
            _check_disconnected(state, worker, silent)


def _check_disconnected(state: State, worker: Worker, silent: bool) -> None:
    allocation = worker.allocation
    if not worker.leases and allocation and allocation.state == "ended":
        remove(state, worker, allocation.said)
        return
    if silent:
        for job in [job for job in worker.leases.values() if job.spec.reentrant]:
            _lose(state, job, worker, m.INTERRUPTED, "it is reentrant, and its worker fell silent")
    if worker.spool_due != inf and state.now >= min(worker.spool_due, worker.deadline):
        _read_spool(state, worker)


def _read_spool(state: State, worker: Worker) -> None:
    worker.spool_due, worker.spool_asked = inf, state.now
    allocation = worker.allocation
    state.out.effects.append(ReadSpool(worker.id, allocation.number if allocation else None))
