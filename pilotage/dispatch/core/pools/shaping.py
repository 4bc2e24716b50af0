"""Sizes the requests of a site that has ranges.

Small allocations start sooner, and each can be given back as soon as its own jobs are done. So the
work is cut into as many requests as the site allows, each just large enough for its jobs.
"""

from dataclasses import dataclass
from math import ceil, inf

from pilotage.dispatch.core.placement import fit
from pilotage.dispatch.core.pools.demand import Need, Outlook
from pilotage.dispatch.core.state import State
from pilotage.dispatch.core.state.pools import AllocationPool, full_size
from pilotage.dispatch.core.state.queues import Shape
from pilotage.ledger.records import Size
from pilotage.site import traits

_LEAST_WORK = 10.0  # Seconds of work for each core, which make starting a worker worth while.
_CAUTION = 1.5  # A request allows this much more time than the longest such job has taken.


@dataclass(slots=True)
class _Node:
    """What is left of one node."""

    pool: AllocationPool
    cores: float
    memory: float
    gpus: float

    def _amounts(self, shape: Shape) -> tuple[float, float, float]:
        gpus = 1 / int(1 / shape.gpus + 1e-9) if 0 < shape.gpus < 1 else shape.gpus
        return _cores(self.pool, shape), _memory(self.pool, shape), gpus

    def take(self, shape: Shape, most: int) -> int:
        """Make room for up to this many such jobs, and say for how many."""
        cores, memory, gpus = self._amounts(shape)
        pairs = (self.cores, cores), (self.memory, memory), (self.gpus, gpus)
        count = int(min([most, *(have / need + 1e-6 for have, need in pairs if need)]))
        self.cores -= count * cores
        self.memory -= count * memory
        self.gpus -= count * gpus
        return count


def _cores(pool: AllocationPool, shape: Shape) -> int:
    """Where memory comes with cores, a job may need more cores than it uses."""
    site = pool.config.allocation
    if shape.alone and site.cores:  # It may have run out of memory, so it gets all that there is.
        return site.cores
    by_memory = ceil(shape.memory / pool.memory_per_core) if pool.memory_per_core else 0
    return max(shape.cores, min(by_memory, site.cores or 0))


def _memory(pool: AllocationPool, shape: Shape) -> int:
    site = pool.config.allocation
    if site.least.memory is None or site.memory is None:
        return shape.memory
    if shape.alone:
        return site.memory
    return shape.memory or site.memory * shape.cores // (fit.capacity(pool).cores or shape.cores)


def _node(pool: AllocationPool, size: Size, shape: Shape) -> _Node:
    cores = size.cores or fit.capacity(pool).cores or shape.cores
    return _Node(pool, cores, size.memory or inf, size.gpus or 0)


def weight(pool: AllocationPool, size: Size) -> float:
    """How large it is, in nodes of the site's largest size."""
    site = pool.config.allocation
    keys = [key for key in ("cores", "memory", "gpus") if getattr(site.least, key) is not None]
    parts = (getattr(size, key) / getattr(site, key) for key in keys if getattr(site, key))
    return (size.nodes or 1) * float(max(parts, default=1.0) or 1.0)


def worth_asking(state: State, pool: AllocationPool, needs: list[Need]) -> list[Need]:
    """Short jobs take turns on fewer cores, since a core for each would mostly be starting up."""
    # How long a large request has waited says nothing about the holes that small ones fill.
    queue_wait = 0.0 if state.now < pool.holes_until else pool.queue_wait
    enough, kept = max(_LEAST_WORK, queue_wait), []
    workers = [w for a in pool.allocations.values() for w in a.workers.values()]
    for need in needs:
        shape, count = need.shape, need.count
        seconds = fit.usual_seconds(state, shape)
        if seconds is not None and seconds < enough and not fit.takes_whole_workers(shape):
            usable = (w for w in workers if fit.is_open(state, w) and fit.suits(state, w, shape))
            present = sum(
                _Node(pool, w.hello.cores, w.hello.memory, w.hello.gpus).take(shape, count)
                for w in usable
            )
            count = max(1, ceil(count * seconds / enough)) - present
        if count > 0:
            kept.append(need.part(count))
    return kept


def _seconds(state: State, shape: Shape) -> float | None:
    """How long an allocation must last for one such job, if anything tells."""
    if shape.time:
        return shape.time
    timing = state.queues.timings.get(shape.step)
    if shape.checkpoints:
        return None
    if shape.at_least or (timing is None and shape.step in state.queues.cut_off):
        return inf  # Nobody knows how much longer it needs, and a second cut would be a waste.
    return timing.high * _CAUTION if timing else None


def _walltime(pool: AllocationPool, seconds: float) -> float:
    """Enough for this much work, with the worker's start and end. Schedulers count minutes."""
    site = pool.config.allocation
    assert site.walltime is not None and site.least.walltime is not None
    needed = min(seconds * 1.02 + min(30.0, seconds / 10) + pool.start_time, site.walltime)
    return min(max(site.least.walltime, 60.0 * ceil(needed / 60)), site.walltime)


def _lasts(state: State, pool: AllocationPool, size: Size, shape: Shape) -> bool:
    if pool.config.allocation.least.walltime is None:
        return True
    shortest = size.least_walltime or size.walltime or inf
    return shortest >= _walltime(pool, _seconds(state, shape) or 0.0)


def cover(state: State, pool: AllocationPool, size: Size, needs: list[Need]) -> bool:
    """Take from the needs what an allocation of this size could start. Say whether it could any."""
    plain = size.gpus and pool in state.pools.without_gpus  # Its GPUs are not for other jobs.
    usable = [
        need
        for need in needs
        if need.count and (need.shape.gpus or not plain) and _lasts(state, pool, size, need.shape)
    ]
    if not usable:
        return False
    before = sum(need.count for need in usable)
    nodes = [_node(pool, size, usable[0].shape) for _ in range(size.nodes or 1)]
    for need in usable:
        shape = need.shape
        if not fit.takes_whole_workers(shape):
            for node in nodes:
                need.count -= node.take(shape, need.count)
            continue
        # These come first, so the nodes are still empty.
        while need.count and len(nodes) >= shape.nodes and _node(pool, size, shape).take(shape, 1):
            need.count -= 1
            del nodes[: shape.nodes]
    return sum(need.count for need in usable) < before


def _within(value: float, least: int | None, most: int | None) -> int | None:
    if least is None or most is None:
        return most
    return min(most, max(least, ceil(value - 1e-6)))


def _pack(pool: AllocationPool, needs: list[Need], target: float) -> tuple[Size, list[Need]]:
    """A size of about this weight for the first needs, and the jobs that it is meant for."""
    site, first = pool.config.allocation, needs[0].shape
    whole = fit.takes_whole_workers(first)
    nodes = _within(max(target, first.nodes), site.least.nodes, site.nodes)
    largest = full_size(pool.config)
    full, node = _node(pool, largest, first), _node(pool, largest, first)
    meant: list[Need] = []
    memory, left = 0, min(1.0, target / (nodes or 1))
    for need in needs[:1] if whole else needs:
        shape = need.shape
        if bool(shape.gpus) != bool(first.gpus) and pool.config.allocation.least.gpus == 0:
            continue
        if meant and left < 1e-6:
            break
        share = fit.share(pool, shape) * (site.nodes or 1)
        wanted = 1 if whole else min(ceil(need.count / (nodes or 1)), ceil(left / share - 1e-6))
        if count := node.take(shape, max(1, wanted)):
            meant.append(need.part(min(need.count, count * (nodes or 1))))
            memory, left = memory + count * _memory(pool, shape), left - count * share
    cores = _within(full.cores - node.cores, site.least.cores, site.cores)
    gpus = _within(full.gpus - node.gpus, site.least.gpus, site.gpus)
    size = Size(nodes, cores, _within(memory, site.least.memory, site.memory), gpus, site.walltime)
    return size, meant or [needs[0].part(1)]


def _widened(pool: AllocationPool, size: Size, shapes: list[Shape]) -> Size:
    """This size, made large enough for a job of any one of these shapes."""
    site, least = pool.config.allocation, pool.config.allocation.least
    nodes = max(size.nodes or 0, *(shape.nodes for shape in shapes))
    cores = max(size.cores or 0, *(_cores(pool, shape) for shape in shapes))
    memory = max(size.memory or 0, *(_memory(pool, shape) for shape in shapes))
    gpus = max(size.gpus or 0, *(shape.gpus for shape in shapes))
    return size._replace(
        nodes=_within(nodes, least.nodes, site.nodes),
        cores=_within(cores, least.cores, site.cores),
        memory=_within(memory, least.memory, site.memory),
        gpus=_within(gpus, least.gpus, site.gpus),
    )


def total_weight(pool: AllocationPool, needs: list[Need]) -> float:
    nodes = pool.config.allocation.nodes or 1
    return sum(need.count * fit.share(pool, need.shape) * nodes for need in needs)


def request(
    state: State,
    pool: AllocationPool,
    needs: list[Need],
    target: float,
    slots: int,
    outlook: Outlook,
) -> Size:
    """The next request for these needs, of which none is empty. `slots` more may be made."""
    site, elastic = pool.config.allocation, traits(pool.config).elastic
    size, meant = _pack(pool, needs, target)
    size = size._replace(smallest=weight(pool, _pack(pool, needs, 0.0)[0]))
    shapes = [meant[0].shape]
    if slots == 1 and any(need.shape.step in state.graph.parent_steps for need in meant):
        # No other allocation can come for its children. If one of them did not fit into this one,
        # the parent would be stopped to make room, and started first again, for ever.
        shapes = [need.shape for need in needs]
        size = _widened(pool, size, shapes)
    fewest = max(site.least.nodes or 0, *(shape.nodes for shape in shapes))
    if elastic and site.least.nodes and fewest < (size.nodes or 1):
        size = size._replace(least_nodes=fewest)
    jobs = " and ".join(f"{need.count:,} of {need.shape.step}" for need in meant[:3])
    why = f"sized for {jobs}{' and others' if meant[3:] else ''}"
    if site.least.walltime is None or site.walltime is None:
        return size._replace(why=why)
    times = [_seconds(state, need.shape) for need in meant]
    longest = max(seconds or 0.0 for seconds in times)
    later = [_seconds(state, s) for s in outlook.later if not fit.misfit(state, pool, s)]
    # Its share of all the waiting work, if every other request were granted too.
    work = sum(n.count * n.shape.cores * (fit.usual_seconds(state, n.shape) or 0.0) for n in needs)
    turns = work / sum(n.count * n.shape.cores for n in meant) / slots
    shortest = _walltime(pool, longest)
    # SLURM grants no more than the least when it fills a hole, so that should allow a few turns.
    least = max(shortest, min(_walltime(pool, turns), _walltime(pool, 2 * longest)))
    if None in times or None in later or longest == inf:
        walltime, why = site.walltime, f"{why}; nothing tells how long the work will take"
    else:
        walltime = _walltime(pool, longest + 2 * turns + sum(filter(None, later)))
        walltime, why = max(walltime, least), f"{why}; the longest may take {longest:,.0f} s"
    shorter = least if elastic and least < walltime else None
    return size._replace(walltime=walltime, least_walltime=shorter, why=why)


def standby(pool: AllocationPool) -> Size:
    """What `min` keeps when there is no work: the least, for as long as the site allows."""
    site = pool.config.allocation
    return Size(
        _within(0, site.least.nodes, site.nodes),
        _within(0, site.least.cores, site.cores),
        _within(0, site.least.memory, site.memory),
        _within(0, site.least.gpus, site.gpus),
        site.walltime,
        why="kept ready for allocation.min",
    )
