"""Whether a job's shape suits a worker or a site, and what a worker has left."""

from math import inf

from pilotage.dispatch.core.state import State
from pilotage.dispatch.core.state.clients import Client
from pilotage.dispatch.core.state.pools import AllocationPool, Capacity
from pilotage.dispatch.core.state.queues import Shape
from pilotage.dispatch.core.state.workers import Worker

# Room for a job to be a little slower than the slowest of its step so far.
_SLACK = 1.1


def takes_whole_workers(shape: Shape) -> bool:
    return shape.alone or shape.nodes > 1


def is_open(state: State, worker: Worker) -> bool:
    """Whether it may be given leases at all."""
    allocation = worker.allocation
    return (
        worker.connected
        and not worker.stopping
        and worker.hello.node not in state.nodes.benched
        and not (allocation and allocation.suspended)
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
    """Whether the worker is big enough, and has a Python that will do."""
    hello = worker.hello
    return (
        shape.cores <= hello.cores
        and shape.memory <= hello.memory
        and shape.gpus <= hello.gpus
        and (shape.context, hello.python) not in state.workers.incompatible
    )


def has_time(state: State, worker: Worker, shape: Shape) -> bool:
    if worker.ends == inf:
        return True
    timing = state.queues.timings.get(shape.step)
    expected = 0.0 if shape.checkpoints or not timing else timing.high * _SLACK
    need = shape.time or max(expected, shape.at_least)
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
    )


def has_room(worker: Worker, shape: Shape) -> bool:
    hello = worker.hello
    if takes_whole_workers(shape):
        return worker.cores == 0
    return (
        worker.cores + shape.cores <= hello.cores
        and worker.memory + shape.memory <= hello.memory
        and worker.gpus + shape.gpus <= hello.gpus
    )


def occupy(worker: Worker, shape: Shape, sign: int) -> None:
    if takes_whole_workers(shape):
        worker.cores += sign * worker.hello.cores
        worker.reserved = sign > 0
    else:
        worker.cores += sign * shape.cores
    worker.memory += sign * shape.memory
    worker.gpus += sign * shape.gpus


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
    asked = pool.config.allocation
    return pool.seen or Capacity(asked.cores, asked.memory, asked.gpus or 0)


def misfit(state: State, pool: AllocationPool, shape: Shape) -> str:
    """Why no allocation of this site could run the job, or "" if one could."""
    asked, node = pool.config.allocation, capacity(pool)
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
