"""Says why jobs wait, from the state that placement and scaling decide by. It changes nothing."""

from collections import Counter
from math import inf

from pilotage.dispatch.core.placement import fit, queues
from pilotage.dispatch.core.pools import allocations, routing, sites
from pilotage.dispatch.core.state import State
from pilotage.dispatch.core.state.clients import Client
from pilotage.dispatch.core.state.graph import WAITING, Job
from pilotage.dispatch.core.state.pools import AllocationPool
from pilotage.dispatch.core.state.queues import Shape

_MOST_LINES = 8
_PARKED = "no script or command is waiting for the result. `resubmit` takes such jobs up"


def waits(state: State, job: int | None = None) -> list[str]:
    """For one job, or else for the largest groups. Waits for other jobs are left to the ledger."""
    if job is not None:
        found = state.graph.jobs.get(job)
        why = _of_job(state, found) if found and found.state == WAITING else ""
        return [f"It waits because {why}."] if why else []
    groups: Counter[tuple[str, str]] = Counter()
    for queue in state.queues.ready.values():
        queues.first(state, queue)
        steps = f"{queue.shape.step} and others" if queue.is_shared else queue.shape.step
        groups[steps, _of_shape(state, queue.owner, queue.shape)] += queue.count
    for other in state.graph.jobs.values():
        unqueued = other.order is None and other.state == WAITING and not other.blockers
        if unqueued and (why := _of_job(state, other)):
            groups[other.spec.step, why] += 1
    return [
        f"{count:,} {'job' if count == 1 else 'jobs'} of {step} "
        f"{'waits' if count == 1 else 'wait'} because {why}."
        for (step, why), count in groups.most_common(_MOST_LINES)
    ]


def _of_job(state: State, job: Job) -> str:
    if job.queue and job.order is not None:
        return _of_shape(state, job.queue.owner, job.shape)
    if job.id in state.graph.stranded:
        return "no allocation can run such a job"
    if not job.watchers:
        return _PARKED
    if state.queues.delayed.get(job.id) == inf:
        nodes = ", ".join(sorted(state.queues.faults[job.id].nodes))
        return (
            f"an attempt failed on {nodes}, and that node's next jobs will show whose fault it was"
        )
    if job.id in state.queues.delayed:
        return "an attempt asked to be tried again later. The pause is a minute at most"
    return ""


def _of_shape(state: State, owner: Client, shape: Shape) -> str:
    if shape.at_once and state.queues.running[shape.step] >= shape.at_once:
        return f"at_once is {shape.at_once}, and that many are running"
    if fit.is_capped(state, owner) and owner.leases >= owner.max_workers:
        return f"max_workers is {owner.max_workers}, and that many are running"
    if shape.avoid:
        return f"an attempt failed on {', '.join(sorted(shape.avoid))}, and no other node is free"
    supply = ". ".join(_supply(state, pool) for pool in routing.candidates(state, shape)[:2])
    return ". ".join(filter(None, [_of_workers(state, shape), supply]))


def _of_workers(state: State, shape: Shape) -> str:
    present = [worker for worker in state.workers.by_id.values() if fit.is_open(state, worker)]
    able = [worker for worker in present if fit.holds(state, worker, shape)]
    suitable = [worker for worker in able if fit.suits(state, worker, shape)]
    if not present:
        return "the run has no worker"
    if len(able) < shape.nodes:
        return (
            f'no worker is from "{shape.site}" and large enough'
            if shape.site
            else ("no worker that may run it is large enough")
        )
    if len(suitable) >= shape.nodes:
        if any(fit.has_room(worker, shape) for worker in suitable):
            return "the room that is free is kept for a job that goes first"
        cores = all(worker.cores + shape.cores > worker.hello.cores for worker in suitable)
        lacking = "cores" if cores else "GPUs or memory" if shape.gpus else "memory"
        return f"the workers have no {lacking} to spare"
    if any(fit.is_paused(state, worker.hello.node, shape.step) for worker in able):
        return "jobs keep failing on the nodes that could run it, and another must try them first"
    if not any(fit.has_time(state, worker, shape) for worker in able):
        return "no worker has enough of its walltime left"
    return "the free cores are on GPU nodes, which it would keep longer than their GPU jobs do"


def _supply(state: State, pool: AllocationPool) -> str:
    site, name = pool.config, f'Site "{pool.name}"'
    live = sites.live(pool)
    coming = sum(allocations.is_coming(state, allocation) for allocation in live)
    if site.allocation.max == 0:
        return f"{name} has allocation.max = 0, so add a worker with `pilotage worker`, or raise it"
    if coming:
        return f"{name} has been asked for {coming:,} more allocation{'s' * (coming > 1)}"
    if pool.trouble:
        return f"{name} gives no allocation for now"
    if len(live) >= site.allocation.max:
        return f"{name} is at its limit: raise allocation.max or allocation.cores in {site.source}"
    if len(live) >= sites.most(state, pool):
        return f"{name} has all the allocations that the scheduler lets one user have"
    return f"{name} is not asked for more, since what the run has or awaits will do"
