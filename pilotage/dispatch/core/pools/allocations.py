"""Asking for allocations, polling them and giving them back.

A scheduler call without an answer changes nothing. The next polls settle it, and whatever they find
that is not wanted is cancelled.
"""

from math import inf

from pilotage.dispatch.core import events, transitions
from pilotage.dispatch.core.graph import verdicts
from pilotage.dispatch.core.instructions import Ask, GiveBack, Poll
from pilotage.dispatch.core.placement import fit, queues
from pilotage.dispatch.core.pools import bad_nodes, sites
from pilotage.dispatch.core.state import State
from pilotage.dispatch.core.state.pools import Allocation, AllocationPool, Capacity, full_size
from pilotage.dispatch.core.state.workers import Worker
from pilotage.ledger.records import Size
from pilotage.providers import outcomes as o
from pilotage.wire.messages import Stop

_STAGGER = 30.0  # How long after one node's worker the next node's is still counted on.
_MISSES = 2  # Polls that must miss a lost submission before it is asked for again.
_DOUBT = 600.0  # How long after that it may still arrive.
_CLOSING_GAP = 0.05  # The first pause between polls when a user waits for the end.


def add(
    state: State, pool: AllocationPool, number: int, name: str, size: Size | None = None
) -> Allocation:
    size = size or full_size(pool.config)
    allocation = Allocation(
        number, name, pool, pool.config, size, asked=state.now, needed=state.now
    )
    state.pools.allocations[name] = pool.allocations[number] = allocation
    return allocation


def ask(state: State, pool: AllocationPool, size: Size) -> Allocation:
    number, state.pools.next_number = state.pools.next_number, state.pools.next_number + 1
    allocation = add(state, pool, number, f"{pool.prefix}{number}", size)
    allocation.answered, pool.asking = inf, True
    transitions.record_allocation(state, allocation)
    exclude = bad_nodes.to_exclude(state, allocation)
    state.out.effects.append(Ask(pool.name, pool.config, number, allocation.name, exclude, size))
    return allocation


def on_submitted(state: State, name: str, outcome: o.Submitted) -> None:
    allocation = state.pools.allocations[name]
    pool = allocation.pool
    allocation.answered, pool.asking, state.pools.review = state.now, False, True
    if isinstance(outcome, o.Granted):
        _identify(state, allocation, outcome.handle)
    elif isinstance(outcome, o.Unknown) or allocation.joined:
        if allocation.state == "asked":
            allocation.said = outcome.said
            transitions.record_allocation(state, allocation)
            sites.on_busy(state, pool, o.Busy(outcome.said))
    else:
        _end(state, allocation, outcome.said)
        if isinstance(outcome, o.Busy):
            sites.on_busy(state, pool, outcome)
        elif allocation.config == pool.config:
            sites.on_rejected(state, pool, outcome.said, outcome.key)
        return
    poll_soon(state, pool)


def _identify(state: State, allocation: Allocation, handle: o.Handle) -> None:
    if allocation.state == "ended" or allocation.handle:
        return
    allocation.handle = handle
    if allocation.state == "asked":
        transitions.move_allocation(state, allocation, "queued")
    if allocation.state == "closing":
        allocation.pool.unwanted.add(handle)
    sites.on_granted(state, allocation.pool)
    transitions.record_allocation(state, allocation)


def _run(state: State, allocation: Allocation) -> None:
    if allocation.state in ("asked", "queued"):
        allocation.expected, allocation.started, allocation.needed = "", state.now, state.now
        allocation.pool.queue_wait = state.now - allocation.asked
        transitions.move_allocation(state, allocation, "running")


def on_worker(state: State, allocation: Allocation, worker: Worker) -> None:
    pool, hello = allocation.pool, worker.hello
    allocation.workers[worker.id] = worker
    allocation.joined = True
    allocation.came_from.add(hello.node)
    bad_nodes.on_worker(state, pool, hello.node)
    allocation.most_workers = max(allocation.most_workers, len(allocation.workers))
    worker.stopping = allocation.state in ("closing", "ended")
    if worker.span != inf:  # One that replaces a dead worker has less than a whole allocation.
        worker.span = allocation.span = max(allocation.span, worker.span)
    if allocation.config == pool.config:
        seen = pool.seen or Capacity(0, 0, 0)
        pool.seen = Capacity(
            max(seen.cores or 0, hello.cores),
            max(seen.memory or 0, hello.memory),
            max(seen.gpus, hello.gpus),
        )
        site = pool.config.allocation
        if site.least.cores and not site.memory:
            pool.memory_per_core = min(pool.memory_per_core or inf, hello.memory / hello.cores)
        queues.add_limit(state, fit.capacity(pool).memory)
        pool.pythons.add(hello.python)
    if allocation.size.least_nodes and not allocation.nodes:
        poll_soon(state, pool)  # Only the scheduler can say how many nodes it granted.
    _run(state, allocation)


def is_coming(state: State, allocation: Allocation) -> bool:
    """Whether it has workers yet to bring, or to bring back after a takeover."""
    if allocation.state != "running":
        return allocation.state in ("asked", "queued")
    workers = allocation.workers.values()
    partial = allocation.most_workers < allocation.node_count
    if partial and any(state.now - worker.came < _STAGGER for worker in workers):
        return True
    return not allocation.joined or any(
        not worker.connected and not worker.stopping and state.now - worker.heard < 5
        for worker in workers
    )


def stop(state: State, worker: Worker, why: str) -> None:
    worker.stopping = True
    fit.reindex(state, worker)
    if worker.connected:
        state.out.send(worker.id, Stop(why))


def retire(state: State, allocation: Allocation, why: str) -> None:
    if allocation.state in ("closing", "ended"):
        return
    transitions.move_allocation(state, allocation, "closing", why)
    for worker in allocation.workers.values():
        stop(state, worker, why)
    if allocation.handle:
        allocation.pool.unwanted.add(allocation.handle)
    else:
        poll_soon(state, allocation.pool)
    state.pools.review = True


def _end(state: State, allocation: Allocation, said: str) -> None:
    allocation.suspended = False
    transitions.move_allocation(state, allocation, "ended", said)
    for worker in allocation.workers.values():
        stop(state, worker, said)
    if allocation.handle:
        allocation.pool.unwanted.discard(allocation.handle)
        sites.clear_refusals(allocation.pool)  # Its end may be what the site was waiting for.
    if any(worker.leases for worker in allocation.workers.values()):
        poll_soon(state, allocation.pool)  # It takes a few more polls to prove that they are dead.
    state.pools.review = True


def poll_soon(state: State, pool: AllocationPool) -> None:
    shortest = pool.config.allocation.least.poll or 1.0
    pool.poll_gap = shortest if state.closing is None else _CLOSING_GAP
    pool.next_poll = min(pool.next_poll, state.now + pool.poll_gap)


def on_polled(state: State, answer: events.PollAnswered) -> None:
    pool, listing = state.pools.by_name[answer.site], answer.listing
    for number in answer.logs.keys() & pool.allocations.keys():
        pool.allocations[number].log = answer.logs[number]
    began, pool.poll_began, state.pools.review = pool.poll_began, None, True
    assert began is not None
    # Polls that outlast their gap must leave a moment in which nothing is outstanding.
    pool.next_poll = max(pool.next_poll, state.now + _CLOSING_GAP)
    if isinstance(listing, o.Unknown):
        pool.failed_calls += 1
        if pool.failed_calls == 2 and state.closing is None:
            state.notify("tempfail", f"{pool.name} does not answer: {listing.said}")
        return
    pool.failed_calls = 0
    listed = set()
    for handle, status in listing.items():
        allocation = state.pools.allocations.get(handle.name)
        if allocation and allocation.pool is pool:
            _identify(state, allocation, handle)
        alive = not isinstance(status, o.Ended) or status.lingers
        if allocation and allocation.handle and allocation.handle.id == handle.id:
            listed.add(allocation)
            _on_status(state, allocation, status)
            if alive and allocation.state == "ended":
                pool.unwanted.add(handle)
        elif alive:
            pool.unwanted.add(handle)
    for allocation in list(pool.allocations.values()):
        if (
            allocation not in listed
            and allocation.state != "ended"
            and allocation.answered <= began
        ):
            _on_unlisted(state, allocation)


def _on_status(state: State, allocation: Allocation, status: o.Status) -> None:
    if isinstance(status, o.Ended):
        _on_ended(state, allocation, status)
    elif allocation.state in ("closing", "ended"):
        return
    elif isinstance(status, o.Rejected):
        retire(state, allocation, status.said)
        if allocation.config == allocation.pool.config:
            sites.on_rejected(state, allocation.pool, status.said, status.key)
    elif isinstance(status, o.Running):
        _run(state, allocation)
        if (status.nodes, status.suspended) != (allocation.nodes, allocation.suspended):
            allocation.nodes, allocation.suspended = status.nodes, status.suspended
            allocation.said = "suspended by the scheduler" if status.suspended else ""
            allocation.started = allocation.needed = state.now
            transitions.record_allocation(state, allocation)
            for worker in allocation.workers.values():
                fit.reindex(state, worker)
    elif not any(worker.connected for worker in allocation.workers.values()):
        allocation.seen_queued = state.now
        now = ("queued", status.said, status.start)
        if now != (allocation.state, allocation.said, allocation.expected):
            allocation.expected = status.start
            transitions.move_allocation(state, allocation, "queued", status.said)


def _on_ended(state: State, allocation: Allocation, ended: o.Ended) -> None:
    wanted = allocation.state not in ("closing", "ended")
    cut = [
        (state.graph.jobs[number], how)
        for number, how in allocation.cut.items()
        if number in state.graph.jobs
    ]
    # A job that nobody waits for was stopped by us.
    blamed = [(job, how) for job, how in cut if job.watchers and ended.reason == "failed"]
    if allocation.state != "ended":
        allocation.nodes = ended.nodes or allocation.nodes
        by_us = not (wanted or blamed) and ended.reason in ("cancelled", "finished", "failed")
        _end(state, allocation, allocation.said if by_us else ended.said)
    without_worker = wanted and not allocation.joined and not allocation.adopted
    if without_worker and ended.reason in ("finished", "failed", "held", "walltime"):
        bad_nodes.on_without_worker(state, allocation, ended.said)
    elif wanted and ended.reason in ("failed", "node_failure") and not blamed:
        bad_nodes.on_early_end(state, allocation, ended.said)
    if ended.reason == "walltime":
        for job, how in cut:
            verdicts.cut_by_walltime(state, job, how.seconds, how.span)
        allocation.cut.clear()
    elif blamed:
        state.notify("worker", f"Allocation {allocation.number} failed: {ended.said}")
        for job, how in blamed:
            verdicts.cut_by_failure(state, job, how.alone, ended.said, ended.key)
        allocation.cut.clear()
    allocation.failed |= ended.reason == "failed"
    for worker in allocation.workers.values():
        if not worker.connected and any(
            bad_nodes.same_node(worker.hello.node, n) for n in ended.dead
        ):
            worker.deadline = min(worker.deadline, state.now)
        if not worker.dead and not worker.connected:
            worker.suspects = frozenset(worker.leases if allocation.failed else ())


def _on_unlisted(state: State, allocation: Allocation) -> None:
    pool = allocation.pool
    if not allocation.suspended and any(w.connected for w in allocation.workers.values()):
        return  # A connected worker proves that it runs. A suspended one sends no heartbeats.
    if allocation.handle:
        _on_ended(state, allocation, o.Ended("finished", "the scheduler no longer lists it"))
        return
    allocation.misses += 1
    poll_soon(state, pool)
    if allocation.misses >= _MISSES:
        _end(state, allocation, "its submission never arrived")
        pool.doubts_until = state.now + _DOUBT


def on_given_back(state: State, answer: events.GiveBackAnswered) -> None:
    pool, handles = state.pools.by_name[answer.site], answer.handles
    pool.giving_back, state.pools.review = False, True
    if answer.outcome is not None:
        pool.failed_calls += 1
        pool.unwanted.update(handles)
        pool.next_give_back = state.now + min(pool.config.allocation.poll, 2.0**pool.failed_calls)
        return
    for handle in handles:
        allocation = state.pools.allocations.get(handle.name)
        if allocation and allocation.handle and allocation.handle.id == handle.id:
            allocation.given_back = True
    poll_soon(state, pool)


def call(state: State, pool: AllocationPool) -> None:
    """Start the cancellation and the poll that are due."""
    for allocation in list(pool.allocations.values()):
        # One that has ended is kept only while the scheduler might prove its workers dead.
        if allocation.state == "ended" and not allocation.workers and allocation.answered != inf:
            del pool.allocations[allocation.number], state.pools.allocations[allocation.name]
    if pool.unwanted and not pool.giving_back and state.now >= pool.next_give_back:
        handles = sorted(pool.unwanted, key=lambda handle: handle.id)
        pool.unwanted, pool.giving_back = set(), True
        state.out.effects.append(GiveBack(pool.name, pool.config, handles))
    if not pool.allocations and state.now >= pool.doubts_until:
        pool.next_poll = inf
    elif state.now >= pool.next_poll and pool.poll_began is None:
        longest = pool.config.allocation.poll if state.closing is None else 0.5
        pool.poll_gap = min(longest, pool.poll_gap * 2)
        pool.poll_began, pool.next_poll = state.now, state.now + pool.poll_gap
        known = [a.handle for a in pool.allocations.values() if a.handle]
        unheard = [a.number for a in pool.allocations.values() if not a.joined]
        state.out.effects.append(Poll(pool.name, pool.config, pool.prefix, known, unheard))
