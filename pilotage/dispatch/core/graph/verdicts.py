"""Whose fault an attempt's end is, and what follows from it.

A job's history holds these facts. The ledger stores them under the same names.

    failures   how often it failed by its own fault, which `retries` limits
    tempfails  how often it exited with 75
    memory     its memory limit, after a doubling
    grown_memory, grown_time   the limits that it has grown to, which outlast a restart
    kills      how many workers died while it ran alone; present once it is a suspect
    at_least   the seconds that it seems to need, after the walltime cut it off
    outlived   how many whole allocations it ran for without finishing
    own_gpu    it failed while it shared a GPU, so it now gets a whole one
    fate       "cancel", "stop" or "supersede": what to do once the current attempt is dead
    outdated   the current attempt runs an earlier definition, so its result must not be used
    check      its earlier result is to be checked, once its dependencies are done
    prepared   its fence when the files that it changes were last checked
    recheck    it was submitted again while it ran, so its result is checked when it comes
    again      why it must run even if its result holds
    accept     its files count as its result, without running it
    why        why it runs again
    waits      jobs that it waits for without depending on them, since they use the same files
    drop       it leaves the run once the current attempt is dead
    judged     it comes from format 1, and has had its one judgement by that format's rule
    stopped    it was stopped, so it is not tried again
    parent, round, anew   see `children`
    lent       the other workers of its multi-node lease
"""

import re
from math import ceil, inf, log2

from msgspec.structs import replace

from pilotage.dispatch.core import transitions
from pilotage.dispatch.core.graph import jobs, nodes
from pilotage.dispatch.core.placement import fit, leases, queues
from pilotage.dispatch.core.state import State
from pilotage.dispatch.core.state.graph import Job
from pilotage.dispatch.core.state.pools import Cut
from pilotage.dispatch.core.state.queues import Timing
from pilotage.dispatch.core.state.workers import Worker
from pilotage.ledger.records import Outcome
from pilotage.wire import messages as m

_GPU_TROUBLE = re.compile("memory|alloc|exhausted|cuda|cublas|cudnn|hip|gpu", re.IGNORECASE)
_MAX_TEMPFAILS = 10
_MAX_KILLS = 3
_MAX_OUTLIVED = 3
_WHOLE = 0.8  # An attempt that ran for this part of an allocation counts as using it all.
_LATE = 2  # Heartbeat intervals of silence. MPI may notice a lost node before the dispatcher does.


def _count(job: Job, name: str) -> int:
    count: int = (job.history or {}).get(name, 0) + 1
    job.note(**{name: count})
    return count


def judge(state: State, job: Job, worker: Worker, outcome: Outcome) -> None:
    """End the job's lease, whose attempt is dead, and decide what becomes of the job."""
    if job.history and "lent" in job.history and outcome.verdict == m.FAILED:
        outcome = _excuse_lost_nodes(state, job.history["lent"], outcome)
    verdict = outcome.verdict
    crowded = worker.crowded and job.id in worker.crowded
    alone = job.shape.alone and not job.lending  # Other jobs run on a waiting parent's cores.
    leases.end_lease(state, job)
    if verdict == m.UNSTARTED:
        job.attempt -= 1
    fate = job.history.get("fate") if job.history else None
    if verdict == m.DONE and not (fate and job.is_outdated):
        succeed(state, job, worker, outcome)
    elif fate:
        if verdict != m.UNSTARTED:
            state.changes.outcomes.append(outcome)
        if fate == "cancel":
            jobs.cancel(state, job)
        elif fate == "stop":
            jobs.stop(state, job, outcome.result if verdict == m.INTERRUPTED else b"")
        else:
            jobs.restart(state, job)
            queues.enqueue(state, job)
    elif verdict == m.UNSTARTED:
        jobs.requeue(state, job)
    elif verdict == m.FAILED and job.blockers:
        # A job before it is being done again, and may have taken its inputs away.
        state.changes.outcomes.append(replace(outcome, verdict=m.INTERRUPTED))
        jobs.restart(state, job)
        queues.enqueue(state, job)
    elif _grow(state, job, worker, outcome):
        jobs.retry(state, job, outcome)
    elif verdict == m.FAILED and crowded and _may_lack_gpu_memory(outcome):
        job.note(own_gpu=True)
        jobs.retry(state, job, replace(outcome, verdict=m.SUSPECT))
    elif verdict == m.FAILED:
        seconds = outcome.duration / 1e6
        state.queues.failures.setdefault(job.spec.step, Timing(seconds, seconds)).add(seconds)
        _fail(state, job, outcome)
    elif verdict == m.OUT_OF_MEMORY:
        if not job.spec.most_memory:
            job.note(memory=_doubled_memory(state, job, worker))
        _fail(state, job, outcome)
    elif _found_disk_full(worker, outcome):
        _await_disk_space(state, job, outcome)
    elif verdict == m.TEMPFAIL:
        _back_off(state, job, outcome)
    elif verdict == m.NODE_FAULT:
        if not nodes.try_elsewhere(state, job, worker.hello.node, outcome):
            _fail(state, job, outcome)
    elif verdict == m.SUSPECT:
        _suspect(state, job, worker, outcome, alone)
    else:
        _interrupt(state, job, worker, outcome, alone)


def _excuse_lost_nodes(state: State, lent: list[str], outcome: Outcome) -> Outcome:
    """Do not fail a multi-node job that exited non-zero because it lost one of its nodes."""
    if all(_answers(state, state.workers.by_id.get(other)) for other in lent):
        return outcome
    # It becomes a suspect, since it may itself be what kills the node each time.
    detail = m.Detail(cause="lost", summary="one of its other nodes was lost")
    return replace(outcome, verdict=m.SUSPECT, detail=detail, result=b"")


def _may_lack_gpu_memory(outcome: Outcome) -> bool:
    """Jobs that share a GPU share its memory. An exit status does not say what went wrong."""
    detail = outcome.detail or m.Detail()
    said = detail.get("summary", "") + detail.get("traceback", "")
    return detail.get("cause") in ("exit", "signal") or _GPU_TROUBLE.search(said) is not None


def _answers(state: State, worker: Worker | None) -> bool:
    if worker is None or not worker.connected:
        return False
    return state.now - worker.heard < _LATE * m.heartbeat_interval(worker.hello.lease)


def succeed(state: State, job: Job, worker: Worker, outcome: Outcome) -> None:
    seconds = outcome.duration / 1e6
    timing = state.queues.timings.get(job.spec.step)
    if timing is None:
        state.queues.timings[job.spec.step] = Timing(seconds, seconds)
        state.queues.first_jobs.add(seconds)
    else:
        timing.add(seconds)
    node = worker.hello.node
    is_news = node not in state.nodes.succeeded[job.spec.step]
    if is_news or state.nodes.streaks or state.queues.faults:
        nodes.on_success(state, job, node)
    jobs.finish(state, job, m.DONE, outcome)


def _fail(state: State, job: Job, outcome: Outcome) -> None:
    if _count(job, "failures") <= job.spec.retries:
        state.queues.faults.pop(job.id, None)
        jobs.retry(state, job, outcome)
    elif not (outcome.verdict == m.FAILED and outcome.worker and nodes.hold(state, job, outcome)):
        jobs.finish(state, job, m.FAILED, outcome)


def _doubled_memory(state: State, job: Job, worker: Worker) -> int:
    sizes = [fit.capacity(pool).memory or 0 for pool in state.pools.by_name.values() if pool.active]
    return min(2 * job.memory, max([worker.hello.memory, *sizes]))


def _grow(state: State, job: Job, worker: Worker, outcome: Outcome) -> bool:
    """Double the limit that the job passed, if its spec and a site allow more, and say so."""
    spec = job.spec
    if outcome.verdict == m.OUT_OF_MEMORY:
        memory = min(_doubled_memory(state, job, worker), spec.most_memory)
        if memory > job.memory:
            job.note(grown_memory=memory)
            return True
    elif spec.most_time and outcome.verdict == m.FAILED:
        pools = (pool for pool in state.pools.by_name.values() if pool.active)
        longest = max(pool.config.allocation.walltime or inf for pool in pools)
        seconds = min(2 * job.time, spec.most_time, inf if spec.checkpoints else longest)
        if (outcome.detail or {}).get("cause") == "time" and seconds > job.time:
            job.note(grown_time=seconds)
            return True
    return False


def _found_disk_full(worker: Worker, outcome: Outcome) -> bool:
    """Whether the submitter's disk is full. An unshared node's full disk is a node fault."""
    ours = worker.hello.shared or outcome.verdict == m.TEMPFAIL
    return ours and (outcome.detail or {}).get("cause") == "storage"


def _await_disk_space(state: State, job: Job, outcome: Outcome) -> None:
    # Halt only at a job's second report, since the first may date from before room was made.
    if job.id not in state.clients.found_disk_full:
        state.clients.found_disk_full.add(job.id)
    else:
        state.clients.disk_full = f"{job.label}: {(outcome.detail or {}).get('summary')}"
    jobs.retry(state, job, outcome)


def _back_off(state: State, job: Job, outcome: Outcome) -> None:
    count = _count(job, "tempfails")
    if count > _MAX_TEMPFAILS:
        _fail(state, job, outcome)
        return
    state.queues.delayed[job.id] = state.now + min(60.0, 2.0**count / 8) * state.random.uniform(
        0.8, 1.2
    )
    jobs.retry(state, job, outcome)


def _suspect(state: State, job: Job, worker: Worker, outcome: Outcome, alone: bool) -> None:
    if not alone:
        job.note(kills=(job.history or {}).get("kills", 0))
    elif _count(job, "kills") >= _MAX_KILLS:
        state.changes.outcomes.append(outcome)
        summary = (
            f"it took down {_MAX_KILLS} workers while running alone; "
            "it may need more memory than a node has"
        )
        jobs.finish(state, job, m.FAILED, jobs.without_attempt(job, m.FAILED, "workers", summary))
        return
    elif nodes.try_elsewhere(state, job, worker.hello.node, outcome):
        return  # It may be the node that kills its workers.
    jobs.retry(state, job, outcome)


def _interrupt(state: State, job: Job, worker: Worker, outcome: Outcome, alone: bool) -> None:
    verdict, seconds = outcome.verdict, outcome.duration / 1e6
    jobs.retry(state, job, outcome)
    shortened = fit.is_shortened(worker)  # That was our choice, and is not held against the job.
    if verdict == m.INCOMPATIBLE:
        summary = (outcome.detail or {}).get("summary", "the node's Python cannot load it")
        state.workers.incompatible[job.spec.context, worker.hello.python] = summary
        state.pools.review = True
    elif verdict == m.WALLTIME:
        cut_by_walltime(state, job, seconds, inf if shortened else worker.span)
    elif worker.allocation and seconds:
        # Only the scheduler can say, later, what the signal was for.
        worker.allocation.cut[job.id] = Cut(
            seconds, inf if shortened else state.now - worker.came, alone
        )


def cut_by_walltime(state: State, job: Job, seconds: float, span: float) -> None:
    """A job ran for `seconds` of an allocation's `span`, and then the time was up."""
    if job.spec.checkpoints:
        return
    queues.dequeue(state, job)
    step = job.spec.step
    state.queues.cut_off[step] = max(seconds, state.queues.cut_off.get(step, 0.0))
    # A power of two, so that such jobs share a few queues.
    job.note(at_least=2.0 ** ceil(log2(max(1.0, 1.5 * seconds))))
    outlived = _count(job, "outlived") if seconds >= _WHOLE * span else 0
    if outlived >= _MAX_OUTLIVED:
        job.note(outlived=None)
        why = (
            f"{job.label} outlived {_MAX_OUTLIVED} whole allocations. Raise allocation."
            f"walltime in {_sources(state)}, or set `checkpoints` if the job saves its progress."
        )
        _strand(state, job, why)
    transitions.record_job(state, job)
    queues.enqueue(state, job)


def cut_by_failure(state: State, job: Job, alone: bool, said: str, key: str) -> None:
    """The scheduler ended the job's allocation because of what ran in it, such as for memory."""
    queues.dequeue(state, job)
    if not alone:
        job.note(kills=(job.history or {}).get("kills", 0))
    elif _count(job, "kills") >= _MAX_KILLS:
        job.note(kills=None)
        key = key or "allocation.memory"
        why = (
            f"{job.label} ran alone in {_MAX_KILLS} allocations that failed under it. If it "
            f"needs more {key.partition('.')[2]}, raise {key} in {_sources(state)}. "
            f"The scheduler said: {said}"
        )
        _strand(state, job, why)
    transitions.record_job(state, job)
    queues.enqueue(state, job)


def _sources(state: State) -> str:
    return ", ".join(pool.config.source for pool in state.pools.by_name.values() if pool.active)


def _strand(state: State, job: Job, why: str) -> None:
    state.changes.notices.append(("stranded", why))
    jobs.strand(state, job, why)
    leases.kill(state, job)  # The scheduler's report may come after the next attempt has begun.


def on_tick(state: State) -> None:
    for number in [number for number, due in state.queues.delayed.items() if due <= state.now]:
        del state.queues.delayed[number]
        queues.enqueue(state, state.graph.jobs[number])
    for queue in [queue for queue in state.queues.ready.values() if queue.shape.avoid]:
        if not queue.count:
            continue
        job = queues.first(state, queue)
        fault = state.queues.faults[job.id]
        if nodes.has_other_node(state, job, fault.nodes, state.now - fault.when):
            continue
        for job in list(queues.drain(state, queue)):
            fault = state.queues.faults.pop(job.id)
            if fault.outcome.verdict == m.SUSPECT:
                queues.enqueue(state, job)
            else:
                _fail(state, job, nodes.standing(job, fault))
