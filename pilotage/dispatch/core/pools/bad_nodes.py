"""Nodes on which workers do not start, or do not last.

At first nobody knows whether the node or the site file is at fault. The next allocations avoid the
node, and it is benched once a worker runs on another.
"""

from pilotage.dispatch.core.graph import nodes
from pilotage.dispatch.core.pools import sites
from pilotage.dispatch.core.state import State
from pilotage.dispatch.core.state.pools import Allocation, AllocationPool, Doubt
from pilotage.site import traits

_MAX_WITHOUT_WORKER = 3
_MAX_EARLY_ENDS = 2
_MATCH_WAIT = 45.0  # Seconds in which a scheduler finds a free machine, if it has one.


def same_node(one: str, other: str) -> bool:
    """Either name may lack its domain, but c1.rack1 is not c1.rack2."""
    return f"{one}.".startswith(f"{other}.") or other.startswith(f"{one}.")


def to_exclude(state: State, allocation: Allocation) -> tuple[str, ...]:
    """The nodes that a new allocation should avoid."""
    pool = allocation.pool
    allocation.avoids_doubted = bool(pool.doubted) and pool.avoid_doubted
    doubted = pool.doubted.keys() if allocation.avoids_doubted else ()
    return tuple(sorted({*state.nodes.benched, *doubted, *(n for n, _ in state.nodes.paused)}))


def waits_in_vain(state: State, allocation: Allocation) -> bool:
    """Whether it avoids doubted nodes, and has waited so long that there may be no others."""
    config = allocation.config
    limit = config.allocation.patience if traits(config).refuses_impossible else _MATCH_WAIT
    doubted = allocation.avoids_doubted and bool(allocation.pool.doubted)
    return doubted and state.now - allocation.asked > limit


def on_worker(state: State, pool: AllocationPool, node: str) -> None:
    if pool.without_worker >= _MAX_WITHOUT_WORKER:
        # A bad node is always free, so it can waste several allocations before a good one starts.
        sites.clear_trouble(pool)
        sites.record(state, pool)
    doubted, pool.doubted = pool.doubted, {}
    pool.without_worker, pool.avoid_doubted = 0, True
    if node not in state.nodes.benched:
        for other, doubt in doubted.items():
            if not same_node(node, other):
                nodes.bench(state, other, doubt.why)


def _doubt(state: State, pool: AllocationPool, names: tuple[str, ...], why: str) -> None:
    working = {w.hello.node for a in pool.allocations.values() for w in a.workers.values()}
    working -= state.nodes.benched
    if working and not any(same_node(one, other) for one in working for other in names):
        for name in names:
            nodes.bench(state, name, why)
    elif not working:
        for name in names:
            pool.doubted.setdefault(name, Doubt(why, state.now))


def on_without_worker(state: State, allocation: Allocation, what: str) -> None:
    """The allocation ran, and no worker came of it."""
    pool = allocation.pool
    if allocation.config != pool.config or pool.broken:
        return
    if allocation.log and allocation.log not in what:
        what += f"\nThe end of its log:\n{allocation.log}"
    # Several allocations may land on a node before the first is known to have died there.
    known = [pool.doubted.get(name) for name in allocation.nodes]
    if known and all(doubt and doubt.since > allocation.asked for doubt in known):
        return
    _doubt(state, pool, allocation.nodes, f"no worker starts there: {what}")
    pool.without_worker += 1
    if pool.without_worker >= _MAX_WITHOUT_WORKER:
        said = f"{_MAX_WITHOUT_WORKER} allocations in a row brought no worker. The last: {what}"
        sites.on_rejected(state, pool, said, "[worker] and [network]")
    else:
        state.notify("worker", f"Allocation {allocation.number} brought no worker: {what}")


def on_late_nodes(state: State, allocation: Allocation) -> None:
    """Bench the nodes of a running allocation that brought no worker, although others did."""
    came, startup = allocation.came_from, allocation.config.worker.startup
    late = [name for name in allocation.nodes if not any(same_node(name, n) for n in came)]
    # If the names do not add up, then the workers spell them differently from the scheduler.
    if len(late) + len(came) == len(allocation.nodes) and not allocation.adopted:
        for name in late:
            nodes.bench(state, name, f"no worker started there within {startup:.0f} s")


def on_early_end(state: State, allocation: Allocation, said: str) -> None:
    """The allocation had a worker, and then failed while it was still wanted."""
    pool = allocation.pool
    if len(allocation.came_from) != 1 or len(allocation.nodes) > 1:
        return  # The scheduler does not say which of several nodes failed.
    [node] = allocation.came_from
    if node not in state.nodes.succeeded[None]:
        pool.early_ends[node] += 1
        if pool.early_ends[node] >= _MAX_EARLY_ENDS:
            why = f"its allocations fail before a job succeeds there: {said}"
            if state.nodes.succeeded[None] - state.nodes.benched:
                nodes.bench(state, node, why)
            else:
                pool.doubted.setdefault(node, Doubt(why, state.now))
