"""Finds out whether smaller requests would start while large ones wait.

A scheduler does not say so, and a request that is replaced loses its place in the queue. So only
one is halved, again and again. Others follow only once a smaller one has really started.
"""

from math import inf

from pilotage.dispatch.core.pools import allocations, shaping, sites
from pilotage.dispatch.core.state import State
from pilotage.dispatch.core.state.pools import Allocation, AllocationPool

_STALLED = 5.0  # Seconds after which a request that a poll finds queued did not start at once.
_PROBE_TIME = 90.0  # Three of SLURM's backfill cycles, for the smallest request to start in.
_CEILING_TIME = 120.0  # For how long a small request's start is taken to describe the cluster.
_REST = 1800.0  # After a probe in vain.
_MANY = 8  # With this many requests to make, one can be spent on a probe from the start.


def limit(state: State, pool: AllocationPool, target: float, slots: int) -> float:
    """The weight of the next request, if the work alone would have made it `target`."""
    probe, pool.probe = pool.probe, inf
    if slots >= _MANY and not pool.allocations:
        return 0.0
    if state.now < pool.ceiling_until and _may_shrink(state, pool, target):
        return min(target, pool.ceiling)
    return min(target, probe)


def _may_shrink(state: State, pool: AllocationPool, weight: float) -> bool:
    """Small allocations use up `max`. So half stays for large ones, if the work needs them."""
    small = sum(shaping.weight(pool, a.size) <= pool.ceiling for a in sites.live(pool))
    return weight <= 2 * pool.ceiling or 2 * small < sites.most(state, pool)


def review(state: State, pool: AllocationPool, more_wanted: bool) -> None:
    def weight(allocation: Allocation) -> float:
        return shaping.weight(pool, allocation.size)

    if pool.probe < inf:  # The smaller request is still to be made, if it is wanted.
        pool.probe = pool.probe if more_wanted else inf
        return
    live = sites.live(pool)
    waiting = [allocation for allocation in live if allocation.state in ("asked", "queued")]
    usual = min(max(_STALLED, 1.5 * pool.queue_wait), _CEILING_TIME)
    stalled = [a for a in waiting if a.state == "queued" and a.seen_queued - a.asked >= usual]
    if not stalled or any(a.state == "closing" and not a.joined for a in live):
        return
    started = [a for a in live if a.state == "running" and a.started > stalled[0].asked]
    ceiling = max((w for w in map(weight, started) if w < weight(stalled[0])), default=None)
    if ceiling is not None and any(state.now - a.started < _CEILING_TIME for a in started):
        pool.ceiling, pool.ceiling_until = ceiling, state.now + _STALLED
        pool.holes_until = state.now + _CEILING_TIME
        # The oldest keeps its place, and the scheduler's reservation for it.
        large = [a for a in stalled[1:] if a.size.smallest <= ceiling < weight(a)]
        if large and len(waiting) == len(stalled) and _may_shrink(state, pool, inf):
            for allocation in large[-max(1, len(large) // 2) :]:
                allocations.retire(state, allocation, "smaller requests start sooner")
        return
    smallest = min(reversed(waiting), key=weight)
    if smallest not in stalled or state.now < pool.next_probe:
        return
    if smallest.size.smallest < weight(smallest):
        pool.probe = weight(smallest) / 2
        allocations.retire(state, smallest, "a smaller request may start sooner")
    elif smallest.seen_queued - smallest.asked > _PROBE_TIME:
        pool.next_probe = state.now + _REST
        if more_wanted and smallest.is_probe:
            allocations.retire(state, smallest, "small requests start no sooner than large ones")
