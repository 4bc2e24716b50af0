"""The queue of runnable jobs.

A job's order is one integer, to keep a long queue small: its level, then its id. Lower goes
first. The level puts higher priorities first, and then jobs that continue finished work.
"""

from collections.abc import Iterator
from heapq import heappop, heappush
from typing import Any

from pilotage.dispatch.core.state import WAITING, Job, ReadyQueue, Shape, State

ID_BITS = 40
_ID_MASK = (1 << ID_BITS) - 1


def level(job: Job) -> int:
    return -2 * job.spec.priority + (job.blockers is None)


def enqueue(state: State, job: Job) -> None:
    """Queue the job if it can run now and someone waits for it."""
    if job.state != WAITING or job.order is not None or job.blockers or not job.watchers:
        return
    if job.id in state.delayed:
        return
    spec, tally, fault = job.spec, job.tally or {}, state.faults.get(job.id)
    key: tuple[Any, ...] = (
        job.watchers[0],
        spec.step,
        None if spec.shell else spec.context,
        spec.cores,
        max(spec.memory, tally.get("memory", 0)),
        spec.gpus,
        spec.nodes,
        0.0 if spec.checkpoints else spec.time,
        spec.checkpoints,
        tally.get("at_least", 0.0),
        "kills" in tally,
        fault.node if fault else "",
    )
    lane = state.lanes.get(key)
    if lane is None:
        lane = state.lanes[key] = ReadyQueue(key[0], Shape(*key[1:]))
    job.lane, job.order = lane, (level(job) << ID_BITS) + job.id
    heappush(lane.heap, job.order)
    lane.count += 1


def dequeue(state: State, job: Job) -> None:
    """Take the job out of its lane. Its order stays in the heap until it comes to the top."""
    lane = job.lane
    if lane is None or job.order is None:
        return
    job.order = None
    lane.count -= 1
    if not lane.count:
        del state.lanes[(lane.owner, *lane.shape)]


def first(state: State, lane: ReadyQueue) -> Job:
    """The next job of a lane that is not empty. Afterwards `lane.heap[0]` is its order."""
    while True:
        order = lane.heap[0]
        job = state.jobs.get(order & _ID_MASK)
        if job is not None and job.order == order and job.lane is lane:
            return job
        heappop(lane.heap)


def drain(state: State, lane: ReadyQueue) -> Iterator[Job]:
    """Take all of a lane's jobs out, in order."""
    while lane.count:
        job = first(state, lane)
        dequeue(state, job)
        yield job
