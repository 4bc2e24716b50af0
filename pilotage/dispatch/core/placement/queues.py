"""The queues of runnable jobs.

Each shape has a queue of its own, so that a job that cannot start holds up no job that can. But
placing costs time for each queue, and every job may have its own `time`, `memory` or name. So once
there are many queues, new shapes share one for each size class. A job is always placed, and
limited, by its own exact shape.

A job's order is one integer, to keep a long queue small: its level, then its id. Lower goes
first. The level puts higher priorities first, and then jobs that continue finished work.
"""

from bisect import bisect_left, insort
from collections.abc import Iterator
from heapq import heappop, heappush
from typing import Any

from pilotage.dispatch.core.state import State
from pilotage.dispatch.core.state.clients import Client
from pilotage.dispatch.core.state.graph import WAITING, Job
from pilotage.dispatch.core.state.queues import ReadyQueue, Shape

ID_BITS = 40
_ID_MASK = (1 << ID_BITS) - 1
_EXACT_QUEUES = 32


def level(job: Job) -> int:
    return -2 * job.spec.priority + (job.blockers is None)


def enqueue(state: State, job: Job) -> None:
    """Queue the job if it can run now and someone waits for it."""
    if job.state != WAITING or job.order is not None or job.blockers or not job.watchers:
        return
    known, owner = state.queues, job.watchers[0]
    if job.id in known.delayed:
        return
    if job.history and job.history.get("prepared", job.fence) != job.fence:
        job.note(check=True, prepared=None, remade=None)
    if job.history and "check" in job.history:  # It may not have to run: see `graph.checking`.
        if job.id not in state.graph.checks:
            ticket = state.graph.checks[job.id] = state.graph.tickets = state.graph.tickets + 1
            state.graph.unchecked.append((job, ticket))
        return
    # Most jobs are like the one before, and then need no look-up.
    spec, queue = known.latest
    plain = not (job.history or known.faults)
    if not (plain and job.spec is spec and queue and queue.count and queue.owner is owner):
        queue = _queue_for(state, job, owner)
        known.latest = job.spec if plain and not queue.is_shared else None, queue
    else:
        job.shape = queue.shape
    job.queue, job.order = queue, (level(job) << ID_BITS) + job.id
    heappush(queue.heap, job.order)
    queue.count += 1


def _queue_for(state: State, job: Job, owner: Client) -> ReadyQueue:
    ready, job.shape = state.queues.ready, shape_of(state, job)
    key: tuple[Any, ...] = owner, job.shape
    if queue := ready.get(key):
        job.shape = queue.shape  # One object serves all its jobs.
        return queue
    if len(ready) >= _EXACT_QUEUES:
        key = owner, _size_class(state, job.shape), "shared"
    queue = ready.get(key) or ready.setdefault(key, ReadyQueue(owner, job.shape, key, state.now))
    queue.largest = max(queue.largest[0], job.shape.memory), max(queue.largest[1], job.shape.time)
    return queue


def shape_of(state: State, job: Job) -> Shape:
    spec, history, fault = job.spec, job.history or {}, state.queues.faults.get(job.id)
    return Shape(
        spec.step,
        None if spec.shell else spec.context,
        spec.cores,
        job.memory,
        1 if "own_gpu" in history else spec.gpus,
        spec.nodes,
        0.0 if spec.checkpoints else job.time,
        spec.checkpoints,
        history.get("at_least", 0.0),
        "kills" in history,
        fault.nodes if fault else None,
        spec.site,
        spec.at_once,
    )


def largest(queue: ReadyQueue) -> Shape:
    """A shape that is no smaller than any in the queue."""
    return queue.shape._replace(memory=queue.largest[0], time=queue.largest[1])


def _size_class(state: State, shape: Shape) -> Shape:
    """Equal for sizes between the same two powers of two, unless a node's size lies between."""

    def rank(size: float) -> int:
        return int(size).bit_length() + bisect_left(state.queues.limits, size)

    return shape._replace(
        step=shape.step if shape.at_once else "", memory=rank(shape.memory), time=rank(shape.time)
    )


def add_limit(state: State, size: float | None) -> None:
    """Keep the jobs that fit in this memory or walltime apart from those that do not."""
    if size and size not in state.queues.limits:
        insort(state.queues.limits, size)
        shared = [queue for queue in state.queues.ready.values() if queue.is_shared]
        for job in [job for queue in shared for job in drain(state, queue)]:
            enqueue(state, job)


def dequeue(state: State, job: Job) -> None:
    """Take the job out of its queue. Its order stays in the heap until it comes to the top."""
    queue = job.queue
    if queue is None or job.order is None:
        return
    job.order = None
    queue.count -= 1
    if not queue.count:
        del state.queues.ready[queue.key]


def first(state: State, queue: ReadyQueue) -> Job:
    """The next job of a queue that is not empty. It gives `queue.heap[0]` and `queue.shape`."""
    while True:
        order = queue.heap[0]
        job = state.graph.jobs.get(order & _ID_MASK)
        if job is not None and job.order == order and job.queue is queue:
            queue.shape = job.shape
            return job
        heappop(queue.heap)


def drain(state: State, queue: ReadyQueue) -> Iterator[Job]:
    """Take all of a queue's jobs out, in order."""
    while queue.count:
        job = first(state, queue)
        dequeue(state, job)
        yield job
