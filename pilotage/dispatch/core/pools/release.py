"""When a running allocation is given back."""

from pilotage.dispatch.core.placement import fit
from pilotage.dispatch.core.pools import allocations, bad_nodes, demand, routing, shaping, sites
from pilotage.dispatch.core.pools.demand import Need, Outlook
from pilotage.dispatch.core.state import State
from pilotage.dispatch.core.state.pools import Allocation, AllocationPool

_MAX_UNFIT = 3
_LINGER = 0.3  # Seconds in which a script may answer a result with a new job.
_STAY_SMALL = 300.0  # Seconds, after a small request has started where large ones waited.
_START = 1.5  # Seconds that a worker takes to start, at best.


def review(state: State, pool: AllocationPool, needs: list[Need], outlook: Outlook) -> None:
    running = [a for a in sites.live(pool) if a.state == "running"]
    # Queued ones do not count towards `min`, or nodes would be given up for ones that never come.
    spare = len(running) - sites.least(state, pool)
    next_jobs = None
    for allocation in running:
        unused = None if allocation.suspended else _unused_for(state, allocation)
        if unused is None:
            continue
        patience = pool.config.allocation.idle
        if pool.is_ranged:
            if next_jobs is None:
                next_jobs = unserved(state, pool, outlook)
            # Waiting for the next jobs is worth as long as it would take to get a node again.
            wanted = shaping.cover(state, pool, allocation.size, next_jobs)
            wait = pool.queue_wait + _START if wanted else max(_LINGER, pool.queue_wait / 20)
            patience = min(patience, wait)
        if _retire_if_useless(state, allocation, needs, unused):
            spare -= 1
        elif _has_leases(allocation) and (pool.is_ranged or not needs):
            allocation.needed = state.now  # Its jobs wait for children that run elsewhere.
        elif unused >= patience and spare > 0 and not _awaits_nodes(allocation, needs):
            why = f"it was idle for {patience:.0f} s"
            if patience < pool.config.allocation.idle:
                why = "no job that is ready or next can use it"
            allocations.retire(state, allocation, why)
            spare -= 1


def unserved(state: State, pool: AllocationPool, outlook: Outlook) -> list[Need]:
    """The pool's next jobs, less those that its busy allocations will have room for by then."""
    needs = [need for need in outlook.next if pool in routing.candidates(state, need.shape)[:1]]
    for allocation in sites.live(pool):
        if allocation.state == "running" and is_busy(allocation):
            shaping.cover(state, pool, allocation.size, needs)
    return needs


def is_busy(allocation: Allocation) -> bool:
    return any(worker.cores for worker in allocation.workers.values())


def _has_leases(allocation: Allocation) -> bool:
    """Unlike `is_busy`, this counts the jobs that have lent their cores to their children."""
    return any(worker.leases for worker in allocation.workers.values())


def _unused_for(state: State, allocation: Allocation) -> float | None:
    """For how long its workers have had no job. None if they have one, or have yet to come."""
    pool, startup = allocation.pool, allocation.config.worker.startup
    late = state.now - allocation.started > startup
    if not allocation.joined:
        if late:
            what = f"no worker connected within {startup:.0f} s (worker.startup)."
            allocations.retire(state, allocation, what)
            bad_nodes.on_without_worker(state, allocation, what)
        return None
    if late and len(allocation.came_from) < len(allocation.nodes):
        bad_nodes.on_late_nodes(state, allocation)
    if is_busy(allocation):
        allocation.needed = state.now
        if allocation.asked >= pool.unfit_at:
            pool.unfit = 0
        return None
    # Short jobs come and go between two reviews.
    return state.now - max([allocation.needed, *(w.reported for w in allocation.workers.values())])


def _retire_if_useless(
    state: State, allocation: Allocation, needs: list[Need], unused: float
) -> bool:
    workers = allocation.workers.values()
    if not allocation.pool.active:
        allocations.retire(state, allocation, "the run moved to another site")
    elif allocation.draining:
        allocations.retire(state, allocation, "the waiting jobs need a larger one")
    elif workers and all(worker.hello.node in state.nodes.benched for worker in workers):
        allocations.retire(state, allocation, "its nodes are benched")
        _count_if_unfit(state, allocation, needs)
    elif _is_useless(state, allocation, needs, unused):
        allocations.retire(state, allocation, "it cannot run any waiting job in the time it has")
        _count_if_unfit(state, allocation, needs)
    return allocation.state != "running"


def _count_if_unfit(state: State, allocation: Allocation, needs: list[Need]) -> None:
    """Stop asking a site whose new allocations keep bringing nodes that suit no waiting job."""
    pool, workers = allocation.pool, allocation.workers.values()
    if not needs or pool.broken or allocation.asked < pool.unfit_at:
        return
    if pool.is_ranged and not shaping.cover(
        state, pool, allocation.size, [n.part(1) for n in needs]
    ):
        return  # It was sized for other jobs.
    usable = [worker for worker in workers if worker.hello.node not in state.nodes.benched]
    for shape in (need.shape for need in needs):
        if sum(fit.holds(state, worker, shape) for worker in usable) >= shape.nodes:
            if not allocation.used and any(map(fit.is_shortened, usable)):
                pool.start_time *= 3  # Its workers took so long to start that no job had time.
            return
    pool.unfit, pool.unfit_at = pool.unfit + 1, state.now
    if pool.unfit >= _MAX_UNFIT:
        said = (
            f"{_MAX_UNFIT} allocations in a row could run none of the waiting jobs. The last had a "
            f"worker that is not benched on {len(usable)} of {allocation.node_count} nodes. If "
            "nodes differ in size, state the cores and memory that the jobs need."
        )
        sites.on_rejected(state, pool, said, "[allocation] and [worker]")


def _awaits_nodes(allocation: Allocation, needs: list[Need]) -> bool:
    nodes = allocation.node_count
    return any(allocation.most_workers < need.shape.nodes <= nodes for need in needs)


def _is_useless(state: State, allocation: Allocation, needs: list[Need], unused: float) -> bool:
    """Whether it idles while work waits that a new allocation could run."""
    workers = [worker for worker in allocation.workers.values() if worker.connected]
    if not needs or allocations.is_coming(state, allocation):
        return False
    paused = {node for node, _ in state.nodes.paused}
    if any(worker.hello.node in paused for worker in workers):
        return unused > allocation.config.allocation.idle  # Most pauses end within moments.
    if len(workers) < allocation.node_count:
        # The rest may be starting, or dead. A multi-node job waits for them, but not for ever.
        return unused > allocation.config.worker.startup
    return all(
        sum(fit.is_open(state, w) and fit.suits(state, w, need.shape) for w in workers)
        < need.shape.nodes
        for need in needs
    )


def _worth_replacing(pool: AllocationPool, seconds: float) -> bool:
    """Whether this much time saved, or not billed, makes up for queueing again."""
    return seconds > 2 * (pool.queue_wait + _START)


def _guess(state: State, need: Need) -> float:
    """A step that has told nothing of its length is taken to be like the one before."""
    seconds = fit.usual_seconds(state, need.shape)
    latest = next(reversed(state.queues.timings.values()), None)
    return seconds if seconds is not None else latest.mean if latest else 0.0


def _may_grow(state: State, allocation: Allocation, needs: list[Need]) -> bool:
    """Whether the work could fill one twice its size, and large requests have not just stalled."""
    pool = allocation.pool
    probed = allocation.started if allocation.is_probe else pool.ceiling_until
    wanted = min(shaping.total_weight(pool, needs), pool.config.allocation.nodes or 1)
    return wanted >= 2 * _weight(allocation) and state.now >= probed + _STAY_SMALL


def _weight(allocation: Allocation) -> float:
    return shaping.weight(allocation.pool, allocation.size)


def _is_starting(state: State, allocation: Allocation) -> bool:
    """Until its last worker comes or is late, nobody knows which jobs it can run."""
    is_late = state.now - allocation.started > allocation.config.worker.startup
    return allocation.most_workers < allocation.node_count and not is_late


def make_room(state: State, pool: AllocationPool, needs: list[Need]) -> None:
    """At `max`, empty the smallest allocation if a larger one would serve far better."""
    live = sites.live(pool)
    if not live or any(a.draining or a.state != "running" or not a.joined for a in live):
        return
    if any(_is_starting(state, allocation) for allocation in live):
        return
    smallest, widest = min(live, key=_weight), needs[0].shape
    workers = (worker for allocation in live for worker in allocation.workers.values())
    too_small = sum(fit.holds(state, worker, widest) for worker in workers) < widest.nodes
    work = sum(shaping.total_weight(pool, [need]) * _guess(state, need) for need in needs)
    # Emptying it takes up to one job's time, and the last jobs take as long however many run.
    saved = work / sum(map(_weight, live)) - 2 * max(_guess(state, need) for need in needs)
    worth_it = _may_grow(state, smallest, needs) and _worth_replacing(pool, saved)
    # A parent never ends while it gets no children, and would have to start again.
    if too_small or (worth_it and not state.graph.parent_steps):
        smallest.draining = True
        for worker in smallest.workers.values():
            fit.reindex(state, worker)


def before_placing(state: State) -> None:
    """Replace an idle allocation whose size is far from what the graph has just released."""
    for pool in state.pools.by_name.values():
        live = sites.live(pool) if pool.is_ranged and pool.active else []
        idle = [a for a in live if a.state == "running" and a.used]
        idle = [a for a in idle if not (is_busy(a) or _has_leases(a))]
        if not idle or len(live) <= sites.least(state, pool):
            continue
        needs = routing.divide(state, demand.ready(state))[pool]
        seconds = max((_guess(state, need) for need in needs), default=0.0)
        wanted, outlook = shaping.total_weight(pool, needs), Outlook(state)
        for allocation in idle:
            size = _weight(allocation)
            if sites.most(state, pool) == 1 and _may_grow(state, allocation, needs):
                if _worth_replacing(pool, seconds * (wanted / size - 1)):
                    allocations.retire(state, allocation, "the waiting jobs need a larger one")
            elif 2 * wanted <= size and _worth_replacing(pool, seconds):
                fitting = shaping.request(state, pool, needs, wanted, 1, outlook)
                more_to_come = state.workers.leases and outlook.later
                if 2 * shaping.weight(pool, fitting) <= size and not more_to_come:
                    allocations.retire(state, allocation, "the waiting jobs need a smaller one")
