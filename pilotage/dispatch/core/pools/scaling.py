"""How many allocations each site should have, and when to stop hoping for any."""

from functools import cache, partial
from math import ceil, inf

from pilotage.dispatch.core.graph import jobs, watching
from pilotage.dispatch.core.placement import fit, queues
from pilotage.dispatch.core.pools import allocations, bad_nodes, sites
from pilotage.dispatch.core.state import State
from pilotage.dispatch.core.state.pools import Allocation, AllocationPool
from pilotage.dispatch.core.state.queues import ReadyQueue, Shape

_STAGGER = 30.0  # How long after one node's worker the next node's is still counted on.
_MAX_UNFIT = 3


def review(state: State) -> None:
    if state.closing is None:
        pools = _pools_for_queues(state)
        _give_up(state, pools)
        for pool in state.pools.by_name.values():
            waiting = [queue for queue, able in pools.items() if queue.count and pool in able]
            _scale(state, pool, waiting)
    for pool in state.pools.by_name.values():
        allocations.call(state, pool)


def _pools_for_queues(state: State) -> dict[ReadyQueue, list[AllocationPool]]:
    """The pools that could serve each queue. A job that fits nowhere is stranded."""
    active = [pool for pool in state.pools.by_name.values() if pool.active]
    pools = {}
    for queue in list(state.queues.ready.values()):
        if not queue.count:
            continue  # Its jobs depend on ones that were just stranded.
        queues.first(state, queue)
        misfits = [fit.misfit(state, pool, queue.shape) for pool in active]
        able = [pool for pool, misfit in zip(active, misfits, strict=True) if not misfit]
        # GPU hours are dear, so work that needs none asks for them only as a last resort.
        plain = [
            s for s in able if not s.config.allocation.gpus and not sites.is_exhausted(state, s)
        ]
        pools[queue] = plain if plain and not queue.shape.gpus else able
        if active and not able and not _has_worker(state, queue):
            explain = cache(partial(_why_stranded, state, active))
            state.changes.notices.append(("stranded", explain(queue.shape)))
            for job in list(queues.drain(state, queue)):
                jobs.strand(state, job, explain(job.shape))
    return pools


def _why_stranded(state: State, pools: list[AllocationPool], shape: Shape) -> str:
    misfits = "; ".join(fit.misfit(state, pool, shape) for pool in pools)
    return f"No allocation can run this job of {shape.step}: {misfits.rstrip('.')}."


def _has_worker(state: State, queue: ReadyQueue) -> bool:
    return queue.shape.nodes == 1 and any(
        fit.is_open(state, worker) and fit.suits(state, worker, queue.shape)
        for worker in state.workers.by_id.values()
    )


def _give_up(state: State, pools: dict[ReadyQueue, list[AllocationPool]]) -> None:
    waiting = [queue for queue in pools if queue.count]
    if not waiting or any(
        job.watchers and not job.lending
        for w in state.workers.by_id.values()
        for job in w.leases.values()
    ):
        return
    asked = [s for s in state.pools.by_name.values() if any(s in pools[queue] for queue in waiting)]
    if not asked or not all(sites.is_exhausted(state, pool) for pool in asked):
        return
    if any(_has_worker(state, queue) for queue in waiting):
        return
    text = "\n".join(sites.complaint(state, pool) for pool in asked)
    left = sum(bool(job.watchers) for job in state.graph.jobs.values())
    text += f"\nNo job has failed for this; {left:,} {'is' if left == 1 else 'are'} still waiting."
    watching.halt(state, 78 if any(pool.broken for pool in asked) else 75, text)
    for pool in asked:  # The ledger keeps the trouble for `why`. The next client starts afresh.
        sites.clear_trouble(pool)


def _demand(state: State, pool: AllocationPool, waiting: list[ReadyQueue]) -> float:
    """The allocations that it would take to start all this work."""
    demand = 0.0
    for queue in waiting:
        owner, count = queue.owner, queue.count
        if owner.max_workers:
            running = min(owner.leases, fit.cores_present(state, owner.max_workers))
            count = min(count, max(0, owner.max_workers - running))
        if not queue.shape.avoid:  # A try on another node uses one that exists, and asks for none.
            demand += count * fit.share(pool, queue.shape)
    return demand


def _is_coming(state: State, allocation: Allocation) -> bool:
    """Whether it has workers yet to bring, or to bring back after a takeover."""
    if allocation.state != "running":
        return allocation.state in ("asked", "queued")
    workers = allocation.workers.values()
    partial = allocation.most_workers < (allocation.config.allocation.nodes or 1)
    if partial and any(state.now - worker.came < _STAGGER for worker in workers):
        return True
    return not allocation.joined or any(
        not worker.connected and not worker.stopping and state.now - worker.heard < 5
        for worker in workers
    )


def _is_ending(state: State, allocation: Allocation) -> bool:
    """Whether a replacement asked for now would come no sooner than it is needed."""
    ends = min((worker.ends for worker in allocation.workers.values()), default=inf)
    lead = min(allocation.pool.queue_wait + 5, allocation.span / 2)
    return allocation.state == "running" and ends - state.now < lead


def _scale(state: State, pool: AllocationPool, waiting: list[ReadyQueue]) -> None:
    limits = pool.config.allocation
    attended = state.stay or any(
        c.connected and not c.observer for c in state.clients.by_id.values()
    )
    least = limits.min if pool.active and attended else 0
    demand = _demand(state, pool, waiting)
    live = sites.live(pool)
    # Queued ones do not count, or nodes would be given up for ones that may never come.
    kept = sum(allocation.state == "running" for allocation in live)
    for allocation in live:
        if allocation.state == "running" and not allocation.suspended:
            _release_if_unused(state, allocation, waiting, spare=kept > least)
            kept -= allocation.state != "running"
    usable = [allocation for allocation in live if allocation.state != "closing"]
    coming = [allocation for allocation in usable if _is_coming(state, allocation)]
    ending = [allocation for allocation in usable if _is_ending(state, allocation)]
    # An allocation near its end is replaced if work will outlast it.
    outlasted = sum(_will_outlast(state, allocation) for allocation in ending) if pool.active else 0
    wanted = max(ceil(demand - 1e-6) + outlasted, least - len(usable) + len(coming) + len(ending))
    for index, allocation in enumerate(coming):
        outdated = allocation.config != pool.config or not pool.active
        if allocation.state == "running":
            continue
        if bad_nodes.waits_in_vain(state, allocation):
            pool.avoid_doubted = False
            allocations.retire(state, allocation, "it found no node but those that it avoided")
        elif index < wanted and not outdated:
            allocation.needed = state.now
        elif outdated or state.now - allocation.needed >= limits.idle:
            allocations.retire(state, allocation, "it was no longer needed")
    most = limits.max
    if pool.limit is not None and state.now < pool.limit_until:
        most = min(most, pool.limit)
    if len(coming) >= wanted:
        if pool.refusals and not pool.asking and not coming:
            sites.on_granted(state, pool)  # Patience runs only while something is wanted.
    elif len(live) < most and _may_ask(state, pool, live):
        allocations.ask(state, pool)


def _may_ask(state: State, pool: AllocationPool, live: list[Allocation]) -> bool:
    # A submission that got no answer is looked up before another is made.
    unsettled = pool.asking or any(allocation.state == "asked" for allocation in live)
    return pool.active and not pool.broken and not unsettled and state.now >= pool.next_ask


def _will_outlast(state: State, allocation: Allocation) -> bool:
    return any(
        job.spec.checkpoints or job.spec.step not in state.queues.timings
        for worker in allocation.workers.values()
        for job in worker.leases.values()
    )


def _release_if_unused(
    state: State, allocation: Allocation, waiting: list[ReadyQueue], spare: bool
) -> None:
    pool, workers = allocation.pool, allocation.workers.values()
    limits = pool.config.allocation
    if not allocation.joined:
        startup = allocation.config.worker.startup
        if state.now - allocation.started > startup:
            what = f"no worker connected within {startup:.0f} s (worker.startup)."
            allocations.retire(state, allocation, what)
            bad_nodes.on_without_worker(state, allocation, what)
        return
    late = state.now - allocation.started > allocation.config.worker.startup
    if late and len(allocation.came_from) < len(allocation.nodes):
        bad_nodes.on_late_nodes(state, allocation)
    if any(worker.cores for worker in workers):
        allocation.needed = state.now
        if allocation.asked >= pool.unfit_at:
            pool.unfit = 0
        return
    # Short jobs come and go between two reviews.
    unused = state.now - max([allocation.needed, *(worker.reported for worker in workers)])
    if not pool.active:
        allocations.retire(state, allocation, "the run moved to another site")
    elif workers and all(worker.hello.node in state.nodes.benched for worker in workers):
        allocations.retire(state, allocation, "its nodes are benched")
        _count_if_unfit(state, allocation, waiting)
    elif _is_useless(state, allocation, waiting, unused):
        allocations.retire(state, allocation, "it cannot run any waiting job in the time it has")
        _count_if_unfit(state, allocation, waiting)
    elif not waiting and any(worker.leases for worker in workers):
        allocation.needed = state.now  # Its jobs wait for children that run elsewhere.
    elif unused >= limits.idle and spare and not _awaits_nodes(allocation, waiting):
        allocations.retire(state, allocation, f"it was idle for {limits.idle:.0f} s")


def _count_if_unfit(state: State, allocation: Allocation, waiting: list[ReadyQueue]) -> None:
    """Stop asking a site whose new allocations keep bringing nodes that suit no waiting job."""
    pool = allocation.pool
    if not waiting or pool.broken or allocation.asked < pool.unfit_at:
        return
    usable = [w for w in allocation.workers.values() if w.hello.node not in state.nodes.benched]
    for shape in (queue.shape for queue in waiting):
        if sum(fit.holds(state, worker, shape) for worker in usable) >= shape.nodes:
            return
    pool.unfit, pool.unfit_at = pool.unfit + 1, state.now
    if pool.unfit >= _MAX_UNFIT:
        nodes = allocation.config.allocation.nodes or 1
        said = (
            f"{_MAX_UNFIT} allocations in a row could run none of the waiting jobs. The last had a "
            f"worker that is not benched on {len(usable)} of {nodes} nodes. If nodes differ in "
            "size, state the cores and memory that the jobs need."
        )
        sites.on_rejected(state, pool, said, "[allocation] and [worker]")


def _awaits_nodes(allocation: Allocation, waiting: list[ReadyQueue]) -> bool:
    nodes = allocation.config.allocation.nodes or 1
    return any(allocation.most_workers < queue.shape.nodes <= nodes for queue in waiting)


def _is_useless(
    state: State, allocation: Allocation, waiting: list[ReadyQueue], unused: float
) -> bool:
    """Whether it idles while work waits that a new allocation could run."""
    workers = [worker for worker in allocation.workers.values() if worker.connected]
    runnable = [queue for queue in waiting if _demand(state, allocation.pool, [queue])]
    if not runnable or _is_coming(state, allocation):
        return False
    paused = {node for node, _ in state.nodes.paused}
    if any(worker.hello.node in paused for worker in workers):
        return unused > allocation.config.allocation.idle  # Most pauses end within moments.
    if len(workers) < (allocation.config.allocation.nodes or 1):
        # The rest may be starting, or dead. A multi-node job waits for them, but not for ever.
        return unused > allocation.config.worker.startup
    return all(
        sum(fit.is_open(state, w) and fit.suits(state, w, queue.shape) for w in workers)
        < queue.shape.nodes
        for queue in runnable
    )
