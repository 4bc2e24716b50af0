"""Which allocations each site should be asked for, and when to stop hoping for any."""

from math import ceil, inf

from pilotage.dispatch.core.graph import watching
from pilotage.dispatch.core.placement import fit
from pilotage.dispatch.core.pools import (
    allocations,
    bad_nodes,
    demand,
    holes,
    release,
    routing,
    shaping,
    sites,
)
from pilotage.dispatch.core.pools.demand import Need, Outlook
from pilotage.dispatch.core.state import State
from pilotage.dispatch.core.state.pools import Allocation, AllocationPool, full_size
from pilotage.site import traits

_MOST_PARTS = 16  # A batch system is not sent more requests at once just to make them smaller.
_LONG_QUEUE = 10.0  # Seconds of queueing from which it pays to ask ahead.


def review(state: State) -> None:
    if state.closing is None:
        sites.note_gpu_free(state)
        routing.strand_misfits(state)
        _give_up(state)
        outlook = Outlook(state)
        for pool, needs in routing.divide(state, demand.ready(state)).items():
            release.review(state, pool, needs, outlook)
            _scale(state, pool, needs, outlook)
    for pool in state.pools.by_name.values():
        allocations.call(state, pool)


def _give_up(state: State) -> None:
    waiting = [queue.shape for queue in state.queues.ready.values()]
    if not waiting or any(
        job.watchers and not job.lending
        for w in state.workers.by_id.values()
        for job in w.leases.values()
    ):
        return
    able = {pool for shape in waiting for pool in routing.candidates(state, shape)}
    asked = [pool for pool in state.pools.by_name.values() if pool in able]
    if not asked or not all(sites.is_exhausted(state, pool) for pool in asked):
        return
    if any(routing.has_worker(state, shape) for shape in waiting):
        return
    text = "\n".join(sites.complaint(state, pool) for pool in asked)
    left = sum(bool(job.watchers) for job in state.graph.jobs.values())
    text += f"\nNo job has failed for this; {left:,} {'is' if left == 1 else 'are'} still waiting."
    watching.halt(state, 78 if any(pool.broken for pool in asked) else 75, text)
    for pool in asked:  # The ledger keeps the trouble for `why`. The next client starts afresh.
        sites.clear_trouble(pool)


def _scale(state: State, pool: AllocationPool, needs: list[Need], outlook: Outlook) -> None:
    live = sites.live(pool)
    usable = [allocation for allocation in live if allocation.state != "closing"]
    coming = [allocation for allocation in usable if allocations.is_coming(state, allocation)]
    ending = [allocation for allocation in usable if _is_ending(state, allocation)]
    for_least = sites.least(state, pool) - len(usable) + len(coming) + len(ending)
    if pool.is_ranged:
        needs = shaping.worth_asking(state, pool, needs or _due_soon(state, pool, outlook))
        serving = [a for a in coming if shaping.cover(state, pool, a.size, needs)]
        serving += [a for a in coming if a not in serving][: max(0, for_least - len(serving))]
        needs = [need for need in needs if need.count]
        more = bool(needs) or len(coming) < for_least
    else:
        # An allocation near its end is replaced if work will outlast it.
        outlasted = sum(_will_outlast(state, a) for a in ending) if pool.active else 0
        shares = sum(need.count * fit.share(pool, need.shape) for need in needs)
        wanted = max(ceil(shares - 1e-6) + outlasted, for_least)
        serving, more = coming[: max(0, wanted)], len(coming) < wanted
    for allocation in coming:
        if allocation.state != "running":
            _review_request(state, allocation, allocation in serving, more, outlook)
    slots = sites.most(state, pool) - len(live)
    if pool.is_ranged:
        holes.review(state, pool, more)
    if not more:
        if pool.refusals and not pool.asking and not coming:
            sites.on_granted(state, pool)  # Patience runs only while something is wanted.
    elif slots <= 0:
        if pool.is_ranged and needs:
            release.make_room(state, pool, needs)
    elif _may_ask(state, pool):
        _ask(state, pool, needs, slots, outlook)


def _ask(
    state: State, pool: AllocationPool, needs: list[Need], slots: int, outlook: Outlook
) -> None:
    if not (pool.is_ranged and needs):
        allocations.ask(
            state, pool, shaping.standby(pool) if pool.is_ranged else full_size(pool.config)
        )
        return
    if traits(pool.config).elastic:
        slots = min(slots, max(_MOST_PARTS // 4, _MOST_PARTS - len(sites.live(pool))))
    target = shaping.total_weight(pool, needs) / slots
    allowed = holes.limit(state, pool, target, slots)
    size = shaping.request(state, pool, needs, allowed, slots, outlook)
    is_probe = (
        shaping.weight(pool, size) < min(target, pool.config.allocation.nodes or 1)
        and allowed < target
    )
    if is_probe:
        size = size._replace(why=f"{size.why}; it is small so that it may start sooner")
    allocations.ask(state, pool, size).is_probe = is_probe


def _review_request(
    state: State, allocation: Allocation, serves: bool, more_wanted: bool, outlook: Outlook
) -> None:
    """Withdraw a request that is still queued, if it is of no more use."""
    pool = allocation.pool
    outdated = allocation.config != pool.config or not pool.active
    patience = pool.config.allocation.idle
    if pool.is_ranged and not serves:
        # Its place in the queue is worth keeping only for jobs that are still to come.
        later = [Need(shape, 1) for shape in outlook.later]
        if more_wanted or not shaping.cover(state, pool, allocation.size, later):
            patience = min(patience, 1.0)
    if bad_nodes.waits_in_vain(state, allocation):
        pool.avoid_doubted = False
        allocations.retire(state, allocation, "it found no node but those that it avoided")
    elif serves and not outdated:
        allocation.needed = state.now
    elif outdated or state.now - allocation.needed >= patience:
        allocations.retire(state, allocation, "it was no longer needed")


def _due_soon(state: State, pool: AllocationPool, outlook: Outlook) -> list[Need]:
    """The next jobs, if the running ones should end before a new allocation could start."""
    if pool.queue_wait < _LONG_QUEUE or state.queues.ready or not state.workers.leases:
        return []
    for worker in state.workers.by_id.values():
        if fit.busy_for(state, worker) > pool.queue_wait:
            return []
    return release.unserved(state, pool, outlook)


def _is_ending(state: State, allocation: Allocation) -> bool:
    """Whether a replacement asked for now would come no sooner than it is needed."""
    ends = min((worker.ends for worker in allocation.workers.values()), default=inf)
    lead = min(allocation.pool.queue_wait + 5, allocation.span / 2)
    return allocation.state == "running" and ends - state.now < lead


def _may_ask(state: State, pool: AllocationPool) -> bool:
    # A submission that got no answer is looked up before another is made.
    unsettled = pool.asking or any(allocation.state == "asked" for allocation in sites.live(pool))
    return pool.active and not pool.broken and not unsettled and state.now >= pool.next_ask


def _will_outlast(state: State, allocation: Allocation) -> bool:
    return any(
        job.spec.checkpoints or job.spec.step not in state.queues.timings
        for worker in allocation.workers.values()
        for job in worker.leases.values()
    )
