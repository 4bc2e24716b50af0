"""How many allocations each site should have, and when to stop hoping for any."""

import math

from pilotage.dispatch.core import clients
from pilotage.dispatch.core.graph import jobs
from pilotage.dispatch.core.placement import fit, queues
from pilotage.dispatch.core.pools import allocations, sites
from pilotage.dispatch.core.state import NEVER, Allocation, AllocationPool, ReadyQueue, State

_STAGGER = 30.0  # How long after one node's worker the next node's is still counted on.
_MAX_UNFIT = 3


def review(state: State) -> None:
    if state.closing is None:
        suppliers = _suppliers(state)
        _give_up(state, suppliers)
        for site in state.sites.values():
            waiting = [lane for lane, able in suppliers.items() if lane.count and site in able]
            _scale(state, site, waiting)
    for site in state.sites.values():
        allocations.call(state, site)


def _suppliers(state: State) -> dict[ReadyQueue, list[AllocationPool]]:
    """The sites to ask for each lane's sake. A job that fits nowhere is stranded."""
    active = [site for site in state.sites.values() if site.active]
    suppliers = {}
    for lane in list(state.lanes.values()):
        misfits = [fit.misfit(state, site, lane.shape) for site in active]
        able = [site for site, misfit in zip(active, misfits, strict=True) if not misfit]
        # GPU hours are dear, so work that needs none asks for them only as a last resort.
        plain = [s for s in able if not s.config.allocation.gpus and not sites.is_spent(state, s)]
        suppliers[lane] = plain if plain and not lane.shape.gpus else able
        if active and not able and not _has_worker(state, lane):
            why = f"No allocation can run this job of {lane.shape.step}: {'; '.join(misfits)}"
            why = why.rstrip(".") + "."
            state.changes.notices.append(("stranded", why))
            for job in list(queues.drain(state, lane)):
                jobs.strand(state, job, why)
    return suppliers


def _has_worker(state: State, lane: ReadyQueue) -> bool:
    return lane.shape.nodes == 1 and any(
        fit.is_open(state, worker) and fit.suits(state, worker, lane.shape)
        for worker in state.workers.values()
    )


def _give_up(state: State, suppliers: dict[ReadyQueue, list[AllocationPool]]) -> None:
    waiting = [lane for lane in suppliers if lane.count]
    if not waiting or any(
        job.watchers for w in state.workers.values() for job in w.leases.values()
    ):
        return
    asked = [s for s in state.sites.values() if any(s in suppliers[lane] for lane in waiting)]
    if not asked or not all(sites.is_spent(state, site) for site in asked):
        return
    if any(_has_worker(state, lane) for lane in waiting):
        return
    text = "\n".join(sites.complaint(state, site) for site in asked)
    left = sum(bool(job.watchers) for job in state.jobs.values())
    text += f"\nNo job has failed for this; {left:,} {'is' if left == 1 else 'are'} still waiting."
    clients.halt(state, 78 if any(site.broken for site in asked) else 75, text)
    for site in asked:  # The ledger keeps the trouble for `why`. The next client starts afresh.
        sites.forgive(site)


def _demand(state: State, site: AllocationPool, waiting: list[ReadyQueue]) -> float:
    """The allocations that it would take to start all this work."""
    demand = 0.0
    for lane in waiting:
        owner, count = lane.owner, lane.count
        if owner.max_workers:
            running = min(owner.leases, fit.cores_present(state, owner.max_workers))
            count = min(count, max(0, owner.max_workers - running))
        if not lane.shape.avoid:  # A free try is worth a node that exists, and no new one.
            demand += count * fit.share(site, lane.shape)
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
    ends = min((worker.ends for worker in allocation.workers.values()), default=NEVER)
    lead = min(allocation.site.queue_wait + 5, allocation.span / 2)
    return allocation.state == "running" and ends - state.now < lead


def _scale(state: State, site: AllocationPool, waiting: list[ReadyQueue]) -> None:
    limits = site.config.allocation
    attended = state.stay or any(c.connected and not c.observer for c in state.clients.values())
    least = limits.min if site.active and attended else 0
    demand = _demand(state, site, waiting)
    live = sites.live(site)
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
    outlasted = sum(_will_outlast(state, allocation) for allocation in ending) if site.active else 0
    wanted = max(
        math.ceil(demand - 1e-6) + outlasted, least - len(usable) + len(coming) + len(ending)
    )
    for index, allocation in enumerate(coming):
        outdated = allocation.config != site.config or not site.active
        if allocation.state == "running":
            continue
        if index < wanted and not outdated:
            allocation.needed = state.now
        elif outdated or state.now - allocation.needed >= limits.idle:
            allocations.retire(state, allocation, "it was no longer needed")
    most = limits.max
    if site.limit is not None and state.now < site.limit_until:
        most = min(most, site.limit)
    if len(coming) >= wanted:
        if site.refusals and not site.asking and not coming:
            sites.on_granted(state, site)  # Patience runs only while something is wanted.
    elif len(live) < most and _may_ask(state, site, live):
        allocations.ask(state, site)


def _may_ask(state: State, site: AllocationPool, live: list[Allocation]) -> bool:
    # A submission in doubt is looked up before another is made.
    unsettled = site.asking or any(allocation.state == "asked" for allocation in live)
    return site.active and not site.broken and not unsettled and state.now >= site.next_ask


def _will_outlast(state: State, allocation: Allocation) -> bool:
    return any(
        job.spec.checkpoints or job.spec.step not in state.timings
        for worker in allocation.workers.values()
        for job in worker.leases.values()
    )


def _release_if_unused(
    state: State, allocation: Allocation, waiting: list[ReadyQueue], spare: bool
) -> None:
    site, workers = allocation.site, allocation.workers.values()
    limits = site.config.allocation
    if not allocation.joined:
        startup = allocation.config.worker.startup
        if state.now - allocation.started > startup:
            what = f"no worker connected within {startup:.0f} s (worker.startup)."
            allocations.retire(state, allocation, what)
            allocations.on_stillborn(state, allocation, what)
        return
    if any(worker.cores for worker in workers):
        allocation.needed = state.now
        if allocation.asked >= site.unfit_at:
            site.unfit = 0
        return
    # Short jobs come and go between two reviews.
    unused = state.now - max([allocation.needed, *(worker.reported for worker in workers)])
    if not site.active:
        allocations.retire(state, allocation, "the run moved to another site")
    elif workers and all(worker.hello.node in state.benched for worker in workers):
        allocations.retire(state, allocation, "its nodes are benched")
        _count_if_unfit(state, allocation, waiting)
    elif _is_useless(state, allocation, waiting, unused):
        allocations.retire(state, allocation, "it cannot run any waiting job in the time it has")
        _count_if_unfit(state, allocation, waiting)
    elif unused >= limits.idle and spare and not _awaits_nodes(allocation, waiting):
        allocations.retire(state, allocation, f"it was idle for {limits.idle:.0f} s")


def _count_if_unfit(state: State, allocation: Allocation, waiting: list[ReadyQueue]) -> None:
    """A new allocation brings more time, but may bring the same nodes for ever."""
    site = allocation.site
    if not waiting or site.broken or allocation.asked < site.unfit_at:
        return
    usable = [w for w in allocation.workers.values() if w.hello.node not in state.benched]
    for shape in (lane.shape for lane in waiting):
        if sum(fit.holds(state, worker, shape) for worker in usable) >= shape.nodes:
            return
    site.unfit, site.unfit_at = site.unfit + 1, state.now
    if site.unfit >= _MAX_UNFIT:
        nodes = allocation.config.allocation.nodes or 1
        said = (
            f"{_MAX_UNFIT} allocations in a row could run none of the waiting jobs. The last had a "
            f"worker that is not benched on {len(usable)} of {nodes} nodes. If nodes differ in "
            "size, state the cores and memory that the jobs need."
        )
        sites.on_rejected(state, site, said, "[allocation] and [worker]")


def _awaits_nodes(allocation: Allocation, waiting: list[ReadyQueue]) -> bool:
    nodes = allocation.config.allocation.nodes or 1
    return any(allocation.most_workers < lane.shape.nodes <= nodes for lane in waiting)


def _is_useless(
    state: State, allocation: Allocation, waiting: list[ReadyQueue], unused: float
) -> bool:
    """Whether it idles while work waits that a new allocation could run."""
    workers = [worker for worker in allocation.workers.values() if worker.connected]
    runnable = [lane for lane in waiting if _demand(state, allocation.site, [lane])]
    if not runnable or _is_coming(state, allocation):
        return False
    if len(workers) < (allocation.config.allocation.nodes or 1):
        # The rest may be starting, or dead. A multi-node job waits for them, but not for ever.
        return unused > allocation.config.worker.startup
    return all(
        sum(fit.is_open(state, w) and fit.suits(state, w, lane.shape) for w in workers)
        < lane.shape.nodes
        for lane in runnable
    )
