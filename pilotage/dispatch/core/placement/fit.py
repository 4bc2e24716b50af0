"""Whether a job's shape suits a worker or a site, and what a worker has left."""

from math import inf

from pilotage.dispatch.core.state import State
from pilotage.dispatch.core.state.clients import Client
from pilotage.dispatch.core.state.graph import Job
from pilotage.dispatch.core.state.pools import Allocation, AllocationPool, Capacity
from pilotage.dispatch.core.state.queues import Shape
from pilotage.dispatch.core.state.workers import Worker
from pilotage.wire import gpus

# Room for a job to be a little slower than the slowest of its step so far.
_SLACK = 1.1
_MOMENT = 1.0  # What is left of a GPU job of unknown length, for all that can be counted on.


def takes_whole_workers(shape: Shape) -> bool:
    return shape.alone or shape.nodes > 1


def is_open(state: State, worker: Worker) -> bool:
    """Whether it may be given leases at all."""
    allocation = worker.allocation
    return (
        worker.connected
        and not worker.stopping
        and worker.hello.node not in state.nodes.benched
        and not (allocation and (allocation.suspended or allocation.draining))
    )


def is_paused(state: State, node: str, step: str) -> bool:
    """Whether so many jobs have failed there that another node must try them first."""
    return (node, step) in state.nodes.paused or (node, None) in state.nodes.paused


def cores_present(state: State, enough: int) -> int:
    """The cores of all workers. To save time, counting stops once there are more than enough."""
    cores = 0
    for worker in state.workers.by_id.values():
        cores += worker.hello.cores
        if cores > enough:
            break
    return cores


def is_capped(state: State, client: Client) -> bool:
    """Whether the run has more cores than the client's `max_workers` lets it use."""
    cap = client.max_workers
    return cap > 0 and cores_present(state, cap) > cap


def holds(state: State, worker: Worker, shape: Shape) -> bool:
    """Whether the worker is big enough, is of a site that will do, and has such a Python."""
    hello, allocation = worker.hello, worker.allocation
    if allocation is None:  # It was added by hand, so it stands for any site that asks for none.
        by_hand = (p.config for p in state.pools.by_name.values() if not p.config.allocation.max)
        if shape.site and all(config.name != shape.site for config in by_hand):
            return False
    elif (shape.site or allocation.config.only_when_named) and shape.site != allocation.config.name:
        return False
    elif shape.alone and _is_undersized(allocation):
        return False  # It must not be blamed for the memory that a small allocation lacks.
    return (
        shape.cores <= hello.cores
        and shape.memory <= hello.memory
        and shape.gpus <= hello.gpus
        and (shape.context, hello.python) not in state.workers.incompatible
    )


def _is_undersized(allocation: Allocation) -> bool:
    size, most = allocation.size, allocation.config.allocation
    return (size.cores, size.memory) != (most.cores, most.memory)


def is_shortened(worker: Worker) -> bool:
    """Whether it has much less time than its site's range allows."""
    if worker.allocation is None:
        return False
    size, most = worker.allocation.size, worker.allocation.config.allocation.walltime or 0
    asked_less = (size.least_walltime or size.walltime or inf) < most
    return asked_less and not 0.9 * most - 30 <= worker.span < inf


def usual_seconds(state: State, shape: Shape) -> float | None:
    """How long such a job has taken, or else may take."""
    timing = state.queues.timings.get(shape.step)
    return timing.mean if timing else shape.time or None


def busy_for(state: State, worker: Worker) -> float:
    """The seconds until its jobs should have ended. Infinite if nothing tells."""
    return max((_left(state, job, inf) for job in worker.leases.values()), default=0.0)


def _left(state: State, job: Job, unknown: float) -> float:
    seconds = usual_seconds(state, job.shape)
    return unknown if seconds is None else job.since + seconds - state.now


def _is_kept_by_parent(state: State, allocation: Allocation) -> bool:
    """Whether a parent waits on it, and its site also gives allocations without GPUs."""
    if not state.graph.families or allocation.pool not in state.pools.without_gpus:
        return False
    workers = allocation.workers.values()
    return any(job.lending for worker in workers for job in worker.leases.values())


def _would_hold_gpus(state: State, worker: Worker, shape: Shape) -> bool:
    """Whether a job that another site could run might keep this GPU node past its GPU jobs."""
    if shape.gpus or shape.site or not (worker.allocation and worker.allocation.size.gpus):
        return False
    if all(misfit(state, pool, shape) for pool in state.pools.without_gpus):
        return False
    if _is_kept_by_parent(state, worker.allocation):
        return False  # The parent keeps the node anyway, and its site may have no other to give.
    timing = state.queues.timings.get(shape.step)
    seconds = timing.high * _SLACK if timing else shape.time or inf
    with_gpus = (job for job in worker.leases.values() if job.shape.gpus)
    return seconds > max((_left(state, job, _MOMENT) for job in with_gpus), default=-inf)


def has_time(state: State, worker: Worker, shape: Shape) -> bool:
    if worker.ends == inf:
        return True
    timing = state.queues.timings.get(shape.step)
    expected = 0.0 if shape.checkpoints or not timing else timing.high * _SLACK
    need = shape.time or max(expected, shape.at_least)
    if is_shortened(worker):
        unknown = not (shape.time or timing or shape.checkpoints)
        in_vain = state.queues.cut_off.get(shape.step, 0.0) if unknown else 0.0
        return worker.ends - state.now > max(need, in_vain)
    # A job that no allocation is long enough for gets a new one, which is its best chance.
    # A multi-node job must also have time to wait for the last of its workers.
    whole = worker.span - max(2.0, worker.span / (50 if shape.nodes == 1 else 6))
    return worker.ends - state.now > max(0.0, min(need, whole))


def suits(state: State, worker: Worker, shape: Shape) -> bool:
    """Whether the job could start on the worker if nothing else ran there."""
    return (
        holds(state, worker, shape)
        and not (shape.avoid and worker.hello.node in shape.avoid)
        and not (state.nodes.paused and is_paused(state, worker.hello.node, shape.step))
        and has_time(state, worker, shape)
        and not (worker.hello.gpus and _would_hold_gpus(state, worker, shape))
    )


def has_room(worker: Worker, shape: Shape) -> bool:
    hello = worker.hello
    if takes_whole_workers(shape):
        return worker.cores == 0
    return (
        worker.cores + shape.cores <= hello.cores
        and worker.memory + shape.memory <= hello.memory
        and (not shape.gpus or gpus.choose(worker.free_gpus, shape.gpus) is not None)
    )


def occupy(worker: Worker, job: Job, sign: int) -> None:
    shape = job.shape
    if shape.alone or shape.nodes > 1:
        worker.cores += sign * worker.hello.cores
        worker.reserved = sign > 0
    else:
        worker.cores += sign * shape.cores
    worker.memory += sign * shape.memory
    if not shape.gpus:
        return
    if sign > 0:
        chosen = gpus.choose(worker.free_gpus, shape.gpus)
        if chosen is None:  # A parent takes back what it lent, or a takeover changed the order.
            emptiest = sorted(range(len(worker.free_gpus)), key=lambda i: -worker.free_gpus[i])
            chosen = tuple(emptiest[: max(1, int(shape.gpus))])
        neighbours = [other for other, used in worker.gpus.items() if used == chosen]
        worker.crowded.update(neighbours and [job.id, *neighbours])
        worker.gpus[job.id] = chosen
    for index in worker.gpus[job.id]:
        worker.free_gpus[index] -= sign * gpus.share_of(shape.gpus)
    if sign < 0:
        del worker.gpus[job.id]
        worker.crowded.discard(job.id)


def reindex(state: State, worker: Worker) -> None:
    """Put the worker into the sets that placement draws on, or take it out."""
    if worker.slots and len(worker.leases) <= worker.slots:
        worker.slots = 0
        del state.workers.limited[worker]
    available = is_open(state, worker) and not worker.slots
    if available and worker.cores < worker.hello.cores:
        state.workers.free[worker] = None
    else:
        state.workers.free.pop(worker, None)
    if available and not (worker.stalled or worker.reserved):
        state.workers.can_prefetch[worker] = None
    else:
        state.workers.can_prefetch.pop(worker, None)
    fits = worker.cores <= worker.hello.cores and worker.memory <= worker.hello.memory
    if fits and not worker.slots:
        worker.prefetch_level = None
        state.workers.prefetching.pop(worker, None)


def capacity(pool: AllocationPool) -> Capacity:
    """The size of its largest node. A worker of a site with ranges shows only what was asked."""
    most, least = pool.config.allocation, pool.config.allocation.least
    seen = pool.seen or Capacity(most.cores, most.memory, most.gpus or 0)
    memory = seen.memory and max(seen.memory, int(pool.memory_per_core * (most.cores or 0)))
    return Capacity(
        seen.cores if least.cores is None else most.cores,
        memory if least.memory is None else most.memory,
        seen.gpus if least.gpus is None else most.gpus or 0,
    )


def misfit(state: State, pool: AllocationPool, shape: Shape) -> str:
    """Why no allocation of this site could run the job, or "" if one could."""
    asked, node = pool.config.allocation, capacity(pool)
    if shape.site and shape.site != pool.config.name:
        return f'it names the site "{shape.site}"'
    if pool.config.only_when_named and not shape.site:
        name, source = pool.config.name, pool.config.source
        return f'{source} sets only_when_named. Give the job site = "{name}", or add another site'
    if asked.max == 0:
        return ""  # Its workers are added by hand, and may be of any size.
    for key, need, have in (
        ("cores", shape.cores, node.cores),
        ("memory", shape.memory, node.memory),
        ("gpus", shape.gpus, node.gpus),
        ("nodes", shape.nodes, asked.nodes or 1),
        ("walltime", shape.time, asked.walltime),
    ):
        if have is not None and need > have:
            return (
                f"it needs {_amount(key, need)}, and an allocation has {_amount(key, have)}. "
                f"Raise allocation.{key} in {pool.config.source}, or ask for less"
            )
    refusals = [
        state.workers.incompatible.get((shape.context, python)) for python in sorted(pool.pythons)
    ]
    return str(refusals[0]) if refusals and all(refusals) else ""


def share(pool: AllocationPool, shape: Shape) -> float:
    """The part of one allocation that the job takes."""
    node, nodes = capacity(pool), pool.config.allocation.nodes or 1
    if takes_whole_workers(shape):
        return shape.nodes / nodes
    parts = (
        shape.cores / (node.cores or shape.cores),
        shape.memory / node.memory if node.memory else 0.0,
        shape.gpus / node.gpus if node.gpus else 0.0,
    )
    return 1 / max(1, int(1 / max(parts) + 1e-9)) / nodes


def _amount(key: str, value: float) -> str:
    if key == "memory":
        return f"{value / 2**20:,.0f} MiB of memory"
    if key == "walltime":
        return f"{value:,.0f} s"
    return f"{value:g} {key.removesuffix('s') if value == 1 else key}"
