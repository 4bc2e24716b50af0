"""Which job goes to which worker.

The most urgent queue goes first. A job is leased where it can start at once. Only jobs of a step
that has proved short are prefetched, since for longer ones a round trip costs nothing and a job
that waits here can still go to whichever slot frees first.
"""

from collections import Counter
from collections.abc import Iterable
from heapq import heapify, heappop, heappush
from itertools import chain, count, islice

from pilotage.dispatch.core.placement import fit, leases, queues
from pilotage.dispatch.core.placement.queues import ID_BITS
from pilotage.dispatch.core.state import State
from pilotage.dispatch.core.state.clients import Client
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
_BEST_OF = 32
_TURN = 32  # Jobs prefetched for one client before another has its turn.
_STALL = 0.25  # Prefetched jobs are recalled from a worker that finishes nothing for this long.
# Draining a worker for a wide job idles about half its cores for one job's length. Letting
# narrow jobs pass for this many lengths first keeps that loss to a few per cent.
_PASSES = 8


def _seconds(state: State, step: str) -> float:
    """How long a job of the step is expected to take. A wrong guess only costs a recall."""
    known = state.queues
    return max((known.timings.get(step) or known.failures.get(step) or known.first_jobs).mean, 1e-6)


def _depth(state: State, shape: Shape) -> int:
    """How many such jobs a core may have waiting."""
    seconds = _seconds(state, shape.step)
    if seconds > _SHORT:
        return 0
    if shape.step in state.graph.parent_steps:  # Each would start as soon as another one waits.
        return 0
    if shape.gpus or shape.at_once or shape.avoid or fit.takes_whole_workers(shape):
        return 0
    return min(_MAX_DEPTH, int(_AHEAD / seconds))


class _Pass:
    """One round of placing, from the most urgent queue down."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.tiebreak = count()
        self.one_client = len({queue.owner for queue in state.queues.ready.values()}) == 1
        self.heap = [self._entry(queue) for queue in state.queues.ready.values()]
        heapify(self.heap)
        self.capped: dict[Client, bool] = {}
        # For each client, its leases that wait for one of their worker's `slots`.
        self.queued: Counter[Client] = Counter()
        for worker in state.workers.limited:
            queue = next(iter(worker.leases.values())).queue
            if queue and _runs_only(worker, queue.owner):
                self.queued[queue.owner] += len(worker.leases) - worker.slots
        self.blocked: list[Shape] = []
        self.many = len(self.heap) == 1 and self.heap[0][2].count > _MANY
        # Workers kept for a queue that does not fit yet: the queue, its level and its patience.
        self.kept: dict[Worker, tuple[ReadyQueue, int, int]] = {}

    def _entry(self, queue: ReadyQueue) -> tuple[tuple[int, ...], int, ReadyQueue]:
        """Ranked by priority, need of GPUs, level, the client that has least, and then order."""
        planned = queues.first(self.state, queue).spec.planned
        order, owner = queue.heap[0], queue.owner
        share = (0, 0) if self.one_client else (owner.cores, owner.served)
        level = order >> ID_BITS
        # The jobs of a script that has vanished go last. A pipeline's planner is started again.
        abandoned = bool(owner.id) and not (owner.connected or planned)
        return (
            ((abandoned << ID_BITS) + (level >> 1), not queue.shape.gpus, level, *share, order),
            next(self.tiebreak),
            queue,
        )

    def _is_capped(self, client: Client) -> bool:
        if client not in self.capped:
            self.capped[client] = fit.is_capped(self.state, client)
        return self.capped[client]

    def _running(self, client: Client) -> int:
        """The most of the client's leased jobs that can run at once."""
        return client.leases - self.queued[client]

    def run(self) -> None:
        state = self.state
        (_, _, level, *_), _, urgent = self.heap[0]
        if state.workers.prefetch_level is not None and level < state.workers.prefetch_level:
            _make_way(state, urgent, level)
        workers = state.workers
        while self.heap and (workers.free or workers.can_prefetch or workers.limited):
            (_, _, level, *_), _, queue = heappop(self.heap)
            owner, shape = queue.owner, queue.shape
            if shape.at_once and state.queues.running[shape.step] >= shape.at_once:
                continue
            if self._is_capped(owner) and self._running(owner) >= owner.max_workers:
                if not self._prefetch_in_slots(queue, level):
                    continue
            elif not (self._start(queue, level) or self._prefetch(queue, level)):
                self._block(queue, level)
                continue
            queue.overtaken = 0
            state.queues.served = owner.served = state.queues.served + 1
            # The client's other queues rank by its share too, and that has just changed.
            if not self.one_client and any(entry[2].owner is owner for entry in self.heap):
                self.heap = [self._entry(entry[2]) for entry in self.heap]
                heapify(self.heap)
            if queue.count:
                heappush(self.heap, self._entry(queue))

    def _free_workers(self) -> Iterable[Worker]:
        """The last one freed comes first. Taking turns would let a trickle of jobs keep them all.

        With ranges, the fullest of the latest comes first, so that the rest can be given back.
        """
        latest = reversed(self.state.workers.free)
        if not self.state.pools.any_ranged:
            return latest
        few = sorted(islice(latest, _BEST_OF), key=lambda w: (w.hello.cores - w.cores, not w.cores))
        return chain(few, latest)

    def _start(self, queue: ReadyQueue, level: int) -> bool:
        state, shape = self.state, queue.shape
        groups: dict[object, list[Worker]] = {}
        workers = self._free_workers()
        if state.queues.near and shape.nodes == 1:
            near = state.workers.by_id.get(state.queues.near.get(queues.first(state, queue).id, ""))
            workers = chain([near], workers) if near and near in state.workers.free else workers
        for worker in workers:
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
        level = queues.level(queues.first(state, queue))
        depth = 0 if self._is_capped(queue.owner) else _depth(state, queue.shape)
        if not depth or worker in state.workers.free or worker not in state.workers.can_prefetch:
            return
        if not fit.suits(state, worker, queue.shape):
            return
        seconds = _seconds(state, queue.shape.step)
        slots = worker.hello.cores // queue.shape.cores
        if room := min(queue.count, slots * min(depth, int(_WORK_PER_MESSAGE / seconds))):
            self._lease_ahead(queue, level, worker, room)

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
        depth = 0 if self._is_capped(queue.owner) else _depth(state, shape)
        found = self._find_room(shape, depth) if depth else None
        if found is None:
            return False
        worker, room = found
        room = min(room, -(-queue.count // len(state.workers.can_prefetch)))
        self._lease_ahead(queue, level, worker, room)
        return True

    def _prefetch_in_slots(self, queue: ReadyQueue, level: int) -> bool:
        """Queue short jobs behind those that fill a client's `max_workers`.

        Their worker is told to run no more at once than it does now, and gets nothing else
        meanwhile. So this is done only while no other client waits.
        """
        state, depth = self.state, _depth(self.state, queue.shape)
        if not (
            depth and self.one_client and self._running(queue.owner) == queue.owner.max_workers
        ):
            return False
        if state.graph.families:  # Waiting parents hold leases, but no slots.
            return False
        for worker in (*state.workers.limited, *state.workers.can_prefetch):
            slots = worker.slots or len(worker.leases)
            room = min(slots * (1 + depth) - len(worker.leases), queue.count)
            # Where files are not shared, jobs start in the order in which their files arrive.
            usable = room > 0 and worker.hello.shared and not worker.stalled
            usable = usable and slots * queue.shape.cores <= worker.hello.cores
            if (
                usable
                and fit.is_open(state, worker)
                and fit.suits(state, worker, queue.shape)
                and _runs_only(worker, queue.owner)
            ):
                worker.slots, state.workers.limited[worker] = slots, None
                before = len(worker.leases)
                self._lease_ahead(queue, level, worker, room)
                self.queued[queue.owner] += len(worker.leases) - before
                return True
        return False

    def _lease_ahead(self, queue: ReadyQueue, level: int, worker: Worker, room: int) -> None:
        """Prefetch the queue's first job, and more until it is another queue's turn."""
        state, shape, until = self.state, queue.shape, (level + 1) << ID_BITS
        rival = self.heap[0] if self.heap and self.heap[0][0][2] == level else None
        if rival and rival[2].owner is queue.owner:
            until = rival[0][-1]
        elif rival:
            room = min(room, _TURN)
        leases.lease(state, queues.first(state, queue), worker)
        for _ in range(room - 1):
            job = queues.first(state, queue)
            if queue.heap[0] >= until:
                break
            if job.shape is not shape and not (
                _depth(state, job.shape) and fit.suits(state, worker, job.shape)
            ):
                break
            leases.lease(state, job, worker)
        if worker.prefetch_level is None:
            worker.reported = state.now
        worker.prefetch_level = _less_urgent(worker.prefetch_level, level)
        state.workers.prefetch_level = _less_urgent(state.workers.prefetch_level, level)
        state.workers.prefetching[worker] = None
        state.workers.can_prefetch.pop(worker, None)  # `reindex` puts it back, at the end.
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


def _runs_only(worker: Worker, client: Client) -> bool:
    return all(job.queue and job.queue.owner is client for job in worker.leases.values())


def _less_urgent(known: int | None, level: int) -> int:
    return level if known is None else max(known, level)


def place(state: State) -> None:
    if state.queues.ready and state.closing is None:
        _Pass(state).run()


def _make_way(state: State, urgent: ReadyQueue, level: int) -> None:
    """Take back the prefetched jobs that would start ahead of a more urgent one."""
    # A short job that only continues finished work may queue behind them instead. In a run made
    # of short chains, every result would otherwise recall everything.
    bar = level | 1 if _depth(state, urgent.shape) else level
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
        last = next(reversed(worker.leases.values()), None)
        load = (
            len(worker.leases) / worker.slots if worker.slots else worker.cores / worker.hello.cores
        )
        wait = _seconds(state, last.spec.step) * (load - 1) if last else 0.0
        if state.now - worker.reported > _STALL or wait > 2 * _STALL:
            _recall(state, worker)
        elif worker.prefetch_level is not None:
            state.workers.prefetch_level = _less_urgent(
                state.workers.prefetch_level, worker.prefetch_level
            )
