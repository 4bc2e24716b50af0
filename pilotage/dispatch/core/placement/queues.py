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
    if job.id in state.queues.delayed:
        return
    spec, history, fault = job.spec, job.history or {}, state.queues.faults.get(job.id)
    if "check" in history:  # It may not have to run: see `graph.checking`.
        if job.id not in state.graph.checks:
            ticket = state.graph.checks[job.id] = state.graph.tickets = state.graph.tickets + 1
            state.graph.unchecked.append((job, ticket))
        return
    key: tuple[Any, ...] = (
        job.watchers[0],
        spec.step,
        None if spec.shell else spec.context,
        spec.cores,
        max(spec.memory, history.get("memory", 0)),
        spec.gpus,
        spec.nodes,
        0.0 if spec.checkpoints else spec.time,
        spec.checkpoints,
        history.get("at_least", 0.0),
        "kills" in history,
        fault.nodes if fault else None,
    )
    queue = state.queues.ready.get(key)
    if queue is not None:
        job.shape = queue.shape
    else:
        job.shape = Shape(*key[1:])
        if len(state.queues.ready) >= _EXACT_QUEUES:
            key = key[0], _size_class(state, job.shape)
        if (queue := state.queues.ready.get(key)) is None:
            queue = state.queues.ready[key] = ReadyQueue(key[0], job.shape, key)
    job.queue, job.order = queue, (level(job) << ID_BITS) + job.id
    heappush(queue.heap, job.order)
    queue.count += 1


def _size_class(state: State, shape: Shape) -> Shape:
    """Equal for sizes between the same two powers of two, unless a node's size lies between."""

    def rank(size: float) -> int:
        return int(size).bit_length() + bisect_left(state.queues.limits, size)

    return shape._replace(step="", memory=rank(shape.memory), time=rank(shape.time))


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
