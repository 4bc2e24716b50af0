"""Which job goes to which worker.

The most urgent queue goes first. A job is leased where it can start at once. Only jobs of a step
that has proved short are prefetched, since for longer ones a round trip costs nothing and a job
that waits here can still go to whichever slot frees first.
"""

from heapq import heapify, heappop, heappush
from itertools import count

from pilotage.dispatch.core.placement import fit, leases, queues
from pilotage.dispatch.core.placement.queues import ID_BITS
from pilotage.dispatch.core.state import State
from pilotage.dispatch.core.state.graph import LEASED
from pilotage.dispatch.core.state.queues import ReadyQueue, Shape
from pilotage.dispatch.core.state.workers import Worker
from pilotage.wire.messages import Recall

_SHORT = 0.05  # Seconds. A round trip with its commit takes a few thousandths.
_AHEAD = 0.1  # Seconds of work that each core may have waiting,
_MAX_DEPTH = 256  # or this many jobs.
# A message and its commit take longer than a tiny job. So while many of those wait, an idle
# worker gets this many seconds of them before the next gets any.
_WORK_PER_MESSAGE = 0.002
_MANY = 64
_TURN = 32  # Jobs prefetched for one client before another has its turn.
_STALL = 0.25  # Prefetched jobs are recalled from a worker that finishes nothing for this long.
# Draining a worker for a wide job idles about half its cores for one job's length. Letting
# narrow jobs pass for this many lengths first keeps that loss to a few per cent.
_PASSES = 8


def _depth(state: State, queue: ReadyQueue) -> int:
    """How many of the queue's jobs a core may have waiting."""
    timing, shape = state.queues.timings.get(queue.shape.step), queue.shape
    if timing is None or timing.mean > _SHORT or fit.is_capped(state, queue.owner):
        return 0
    if shape.gpus or shape.avoid or fit.takes_whole_workers(shape):
        return 0
    return min(_MAX_DEPTH, int(_AHEAD / max(timing.mean, 1e-6)))


class _Pass:
    """One round of placing, from the most urgent queue down."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.tiebreak = count()
        self.heap = [self._entry(queue) for queue in state.queues.ready.values()]
        heapify(self.heap)
        self.blocked: list[Shape] = []
        self.many = len(self.heap) == 1 and self.heap[0][2].count > _MANY
        # Workers kept for a queue that does not fit yet: the queue, its level and its patience.
        self.kept: dict[Worker, tuple[ReadyQueue, int, int]] = {}

    def _entry(self, queue: ReadyQueue) -> tuple[tuple[int, ...], int, ReadyQueue]:
        """Ranked by urgency, then by the client that has least, then by order of submission."""
        queues.first(self.state, queue)
        order, owner = queue.heap[0], queue.owner
        return (order >> ID_BITS, owner.cores, owner.served, order), next(self.tiebreak), queue

    def run(self) -> None:
        state = self.state
        (level, *_), _, urgent = self.heap[0]
        if state.workers.prefetch_level is not None and level < state.workers.prefetch_level:
            _make_way(state, urgent, level)
        while self.heap and (state.workers.free or state.workers.can_prefetch):
            (level, *_), _, queue = heappop(self.heap)
            owner = queue.owner
            if owner.leases >= owner.max_workers and fit.is_capped(state, owner):
                continue
            if not (self._start(queue, level) or self._prefetch(queue, level)):
                self._block(queue, level)
                continue
            queue.overtaken = 0
            state.queues.served = owner.served = state.queues.served + 1
            # The client's other queues rank by its share too, and that has just changed.
            if any(entry[2].owner is owner for entry in self.heap):
                self.heap = [self._entry(entry[2]) for entry in self.heap]
                heapify(self.heap)
            if queue.count:
                heappush(self.heap, self._entry(queue))

    def _start(self, queue: ReadyQueue, level: int) -> bool:
        state, shape = self.state, queue.shape
        groups: dict[object, list[Worker]] = {}
        # The last one freed comes first. If they took turns, a trickle of jobs would keep them all.
        for worker in reversed(state.workers.free):
            if not (fit.has_room(worker, shape) and fit.suits(state, worker, shape)):
                continue
            if worker in self.kept and not self._may_pass(worker, shape, level):
                continue
            group = groups.setdefault(worker.allocation or worker, [])
            group.append(worker)
            if len(group) == shape.nodes:
                break
        else:
            return False
        leases.lease(state, queues.first(state, queue), group[0], group[1:])
        for worker in group:
            if worker in self.kept:
                wide = self.kept[worker][0]
                wide.overtaken += shape.cores
                # Narrow jobs are needed to fill the cores that wide ones leave over. A worker that
                # ran only them, while wide ones kept starting elsewhere, would use them up early.
                if worker.hello.cores % wide.shape.cores:
                    wide.overtaken_on[worker] = wide.overtaken_on.get(worker, 0) + shape.cores
            if queue.overtaken_on:
                queue.overtaken_on.pop(worker, None)
            fit.reindex(state, worker)
        if self.many and queue.count and state.workers.free:
            self._top_up(queue, group[0])
        return True

    def _top_up(self, queue: ReadyQueue, worker: Worker) -> None:
        state = self.state
        depth = _depth(state, queue)
        if not depth or worker in state.workers.free or worker not in state.workers.can_prefetch:
            return
        level = queues.level(queues.first(state, queue))
        seconds = max(state.queues.timings[queue.shape.step].mean, 1e-6)
        slots = worker.hello.cores // queue.shape.cores
        if room := min(queue.count, slots * min(depth, int(_WORK_PER_MESSAGE / seconds))):
            self._lease_ahead(queue, level, worker, room, (level + 1) << ID_BITS)

    def _may_pass(self, worker: Worker, shape: Shape, level: int) -> bool:
        wide, wide_level, patience = self.kept[worker]
        patient = wide.overtaken_on.get(worker, 0) < _PASSES * worker.hello.cores
        if level == wide_level and wide.overtaken < patience and patient:
            return True
        if fit.takes_whole_workers(wide.shape) or fit.takes_whole_workers(shape):
            return False
        # A job that waits only for a GPU is not delayed by one that takes spare cores.
        hello, needs = worker.hello, wide.shape
        return (
            worker.cores + shape.cores + needs.cores <= hello.cores
            and (not shape.memory or worker.memory + shape.memory + needs.memory <= hello.memory)
            and not shape.gpus
        )

    def _prefetch(self, queue: ReadyQueue, level: int) -> bool:
        state, shape = self.state, queue.shape
        depth = _depth(state, queue)
        found = self._find_room(shape, depth) if depth else None
        if found is None:
            return False
        worker, room = found
        room = min(room, -(-queue.count // len(state.workers.can_prefetch)))
        rival = self.heap[0] if self.heap and self.heap[0][0][0] == level else None
        until = (level + 1) << ID_BITS
        if rival and rival[2].owner is queue.owner:
            until = rival[0][3]
        elif rival:
            room = min(room, _TURN)
        self._lease_ahead(queue, level, worker, room, until)
        return True

    def _lease_ahead(
        self, queue: ReadyQueue, level: int, worker: Worker, room: int, until: int
    ) -> None:
        """Prefetch the queue's first job, and more while their order is below `until`."""
        state = self.state
        leases.lease(state, queues.first(state, queue), worker)
        for _ in range(room - 1):
            job = queues.first(state, queue)
            if queue.heap[0] >= until:
                break
            leases.lease(state, job, worker)
        if worker.prefetch_level is None:
            worker.reported = state.now
        worker.prefetch_level = _less_urgent(worker.prefetch_level, level)
        state.workers.prefetch_level = _less_urgent(state.workers.prefetch_level, level)
        state.workers.prefetching[worker] = None
        del state.workers.can_prefetch[worker]  # `reindex` puts it back, at the end.
        fit.reindex(state, worker)

    def _find_room(self, shape: Shape, depth: int) -> tuple[Worker, int] | None:
        state, full, found = self.state, [], None
        for worker in state.workers.can_prefetch:
            room = (worker.hello.cores * (1 + depth) - worker.cores) // shape.cores
            if room <= 0:
                full.append(worker)
            elif fit.suits(state, worker, shape) and not any(
                fit.suits(state, worker, waiting) for waiting in self.blocked
            ):
                found = worker, room
                break
        for worker in full:
            del state.workers.can_prefetch[worker]
        return found

    def _block(self, queue: ReadyQueue, level: int) -> None:
        """Keep later jobs from taking for ever the room that this queue's first job needs."""
        state, shape = self.state, queue.shape
        self.blocked.append(shape)
        if not (self.heap and state.workers.free):
            return
        if shape.nodes > 1:
            spots = self._allocation_for(shape)
        else:
            spots = [
                w for w in state.workers.free if w not in self.kept and fit.suits(state, w, shape)
            ]
            spots = sorted(spots, key=lambda worker: worker.cores)[: queue.count]
        patience = _PASSES * sum(worker.hello.cores for worker in spots)
        self.kept.update(dict.fromkeys(spots, (queue, level, patience)))

    def _allocation_for(self, shape: Shape) -> list[Worker]:
        state = self.state
        for allocation in state.pools.allocations.values():
            usable = [
                worker
                for worker in allocation.workers.values()
                if worker not in self.kept
                and fit.is_open(state, worker)
                and fit.suits(state, worker, shape)
            ]
            if len(usable) >= shape.nodes:
                return sorted(usable, key=lambda worker: worker.cores)[: shape.nodes]
        return []


def _less_urgent(known: int | None, level: int) -> int:
    return level if known is None else max(known, level)


def place(state: State) -> None:
    if state.queues.ready and state.closing is None:
        _Pass(state).run()


def _make_way(state: State, urgent: ReadyQueue, level: int) -> None:
    """Take back the prefetched jobs that would start ahead of a more urgent one."""
    # A short job that only continues finished work may queue behind them instead. In a run made
    # of short chains, every result would otherwise recall everything.
    bar = level | 1 if _depth(state, urgent) else level
    if state.workers.prefetch_level is None or state.workers.prefetch_level <= bar:
        return
    for worker in list(state.workers.prefetching):
        behind = worker.prefetch_level is not None and worker.prefetch_level > bar
        if behind and fit.suits(state, worker, urgent.shape):
            _recall(state, worker, bar)


def _recall(state: State, worker: Worker, above: int | None = None) -> None:
    unstarted = [
        job
        for job in worker.leases.values()
        if job.state == LEASED and (above is None or queues.level(job) > above)
    ]
    if unstarted and worker.connected:
        ids, fences = [job.id for job in unstarted], [job.fence for job in unstarted]
        state.out.send(worker.id, Recall(ids, fences))
    worker.stalled, worker.prefetch_level = True, None
    del state.workers.prefetching[worker]
    fit.reindex(state, worker)


def on_tick(state: State) -> None:
    """Take back prefetched jobs that turn out to wait long, so that an idle worker gets them."""
    state.workers.prefetch_level = None
    for worker in list(state.workers.prefetching):
        queue = next(reversed(worker.leases.values())).queue if worker.leases else None
        timing = state.queues.timings.get(queue.shape.step) if queue else None
        wait = timing.mean * (worker.cores / worker.hello.cores - 1) if timing else 0.0
        if state.now - worker.reported > _STALL or wait > 2 * _STALL:
            _recall(state, worker)
        elif worker.prefetch_level is not None:
            state.workers.prefetch_level = _less_urgent(
                state.workers.prefetch_level, worker.prefetch_level
            )
