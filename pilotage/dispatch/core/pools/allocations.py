"""Every change of an allocation's state, and the calls to the scheduler that they need.

    asked -> queued -> running -> closing -> ended

The intent to ask or to cancel is recorded before the call. A call without an answer changes
nothing: the next polls settle it, and cancel whatever turns up that is not wanted.
"""

from collections.abc import Mapping

from pilotage.dispatch.core.graph import verdicts
from pilotage.dispatch.core.instructions import Ask, GiveBack, Poll
from pilotage.dispatch.core.placement import fit
from pilotage.dispatch.core.pools import sites
from pilotage.dispatch.core.state import NEVER, Allocation, AllocationPool, Capacity, State, Worker
from pilotage.ledger.records import AllocationRow
from pilotage.providers import outcomes as o
from pilotage.wire.messages import Stop

_MAX_STILLBORN = 3
_MISSES = 2  # Polls that must miss a lost submission before it is asked for again.
_DOUBT = 600.0  # How long after that it may still land.
_CLOSING_GAP = 0.05  # The first pause between polls when a user waits for the end.


def record(state: State, allocation: Allocation) -> None:
    handle = allocation.handle or o.Handle(allocation.name, "")
    state.changes.allocations[allocation.number] = AllocationRow(
        allocation.number,
        allocation.name,
        allocation.site.name,
        allocation.state,
        handle.id,
        handle.cluster,
        allocation.said,
        allocation.expected,
        allocation.nodes,
    )


def add(state: State, site: AllocationPool, number: int, name: str) -> Allocation:
    allocation = Allocation(number, name, site, site.config, asked=state.now, needed=state.now)
    state.allocations[name] = site.allocations[number] = allocation
    return allocation


def ask(state: State, site: AllocationPool) -> None:
    number, state.next_allocation = state.next_allocation, state.next_allocation + 1
    allocation = add(state, site, number, f"{site.prefix}{number}")
    allocation.answered, site.asking = NEVER, True
    record(state, allocation)
    exclude = tuple(sorted(state.benched))
    state.out.effects.append(Ask(site.name, site.config, number, allocation.name, exclude))


def on_submitted(state: State, name: str, outcome: o.Submitted) -> None:
    allocation = state.allocations[name]
    site = allocation.site
    allocation.answered, site.asking, state.review = state.now, False, True
    if isinstance(outcome, o.Granted):
        _identify(state, allocation, outcome.handle)
    elif isinstance(outcome, o.Unknown) or allocation.joined:
        if allocation.state == "asked":
            allocation.said = outcome.said
            record(state, allocation)
            sites.on_busy(state, site, o.Busy(outcome.said))
    else:
        _end(state, allocation, outcome.said)
        if isinstance(outcome, o.Busy):
            sites.on_busy(state, site, outcome)
        elif allocation.config == site.config:
            sites.on_rejected(state, site, outcome.said, outcome.key)
        return
    poll_soon(state, site)


def _identify(state: State, allocation: Allocation, handle: o.Handle) -> None:
    if allocation.state == "ended" or allocation.handle:
        return
    allocation.handle = handle
    if allocation.state == "asked":
        allocation.state, allocation.said = "queued", ""
    if allocation.state == "closing":
        allocation.site.unwanted.add(handle)
    sites.on_granted(state, allocation.site)
    record(state, allocation)


def _run(state: State, allocation: Allocation) -> None:
    if allocation.state in ("asked", "queued"):
        allocation.state, allocation.said, allocation.expected = "running", "", ""
        allocation.started = allocation.needed = state.now
        allocation.site.queue_wait = state.now - allocation.asked
        record(state, allocation)


def on_worker(state: State, allocation: Allocation, worker: Worker) -> None:
    site, hello = allocation.site, worker.hello
    allocation.workers[worker.id] = worker
    if site.without_worker >= _MAX_STILLBORN:
        # A bad node is always free, so it can take several while a good one is still queued for.
        sites.forgive(site)
        sites.record(state, site)
    allocation.joined, site.without_worker = True, 0
    allocation.most_workers = max(allocation.most_workers, len(allocation.workers))
    worker.stopping = allocation.state in ("closing", "ended")
    if worker.span != NEVER:  # One that replaces a dead worker has less than a whole allocation.
        worker.span = allocation.span = max(allocation.span, worker.span)
    if allocation.config == site.config:
        seen = site.seen or Capacity(0, 0, 0)
        site.seen = Capacity(
            max(seen.cores or 0, hello.cores),
            max(seen.memory or 0, hello.memory),
            max(seen.gpus, hello.gpus),
        )
        site.pythons.add(hello.python)
    _run(state, allocation)


def stop(state: State, worker: Worker, why: str) -> None:
    worker.stopping = True
    fit.refile(state, worker)
    if worker.connected:
        state.out.send(worker.id, Stop(why))


def retire(state: State, allocation: Allocation, why: str) -> None:
    if allocation.state in ("closing", "ended"):
        return
    allocation.state, allocation.said = "closing", why
    record(state, allocation)
    for worker in allocation.workers.values():
        stop(state, worker, why)
    if allocation.handle:
        allocation.site.unwanted.add(allocation.handle)
    else:
        poll_soon(state, allocation.site)
    state.review = True


def on_deserted(state: State, allocation: Allocation, why: str) -> None:
    if not allocation.workers:
        retire(state, allocation, why)


def _end(state: State, allocation: Allocation, said: str) -> None:
    allocation.state, allocation.said, allocation.suspended = "ended", said, False
    record(state, allocation)
    for worker in allocation.workers.values():
        stop(state, worker, said)
    if allocation.handle:
        allocation.site.unwanted.discard(allocation.handle)
        sites.clear_refusals(allocation.site)  # Its end may be what the site was waiting for.
    if any(worker.leases for worker in allocation.workers.values()):
        poll_soon(state, allocation.site)  # Proof that they are dead takes a few more looks.
    state.review = True


def on_stillborn(state: State, allocation: Allocation, what: str) -> None:
    """The allocation ran, and no worker came of it."""
    site = allocation.site
    if allocation.config != site.config or site.broken:
        return
    if allocation.log and allocation.log not in what:
        what += f"\nThe end of its log:\n{allocation.log}"
    working = {w.hello.node for a in site.allocations.values() for w in a.workers.values()}
    if working and allocation.nodes and working.isdisjoint(allocation.nodes):
        for node in allocation.nodes:
            verdicts.bench(state, node, f"no worker starts there: {what}")
    site.without_worker += 1
    if site.without_worker >= _MAX_STILLBORN:
        said = f"{_MAX_STILLBORN} allocations in a row brought no worker. The last: {what}"
        sites.on_rejected(state, site, said, "[worker] and [network]")
    else:
        state.notify("worker", f"Allocation {allocation.number} brought no worker: {what}")


def poll_soon(state: State, site: AllocationPool) -> None:
    site.poll_gap = 1.0 if state.closing is None else _CLOSING_GAP
    site.next_poll = min(site.next_poll, state.now + site.poll_gap)


def on_polled(
    state: State, site: AllocationPool, listing: Mapping[o.Handle, o.Status] | o.Unknown
) -> None:
    began, site.poll_began, state.review = site.poll_began, None, True
    assert began is not None
    # Polls that outlast their gap must leave a moment in which nothing is outstanding.
    site.next_poll = max(site.next_poll, state.now + _CLOSING_GAP)
    if isinstance(listing, o.Unknown):
        site.failed_calls += 1
        if site.failed_calls == 2 and state.closing is None:
            state.notify("tempfail", f"{site.name} does not answer: {listing.said}")
        return
    site.failed_calls = 0
    listed = set()
    for handle, status in listing.items():
        allocation = state.allocations.get(handle.name)
        if allocation and allocation.site is site:
            _identify(state, allocation, handle)
        alive = not isinstance(status, o.Ended) or status.lingers
        if allocation and allocation.handle and allocation.handle.id == handle.id:
            listed.add(allocation)
            _on_status(state, allocation, status)
            if alive and allocation.state == "ended":
                site.unwanted.add(handle)
        elif alive:
            site.unwanted.add(handle)
    for allocation in list(site.allocations.values()):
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
        if allocation.config == allocation.site.config:
            sites.on_rejected(state, allocation.site, status.said, status.key)
    elif isinstance(status, o.Running):
        _run(state, allocation)
        if (status.nodes, status.suspended) != (allocation.nodes, allocation.suspended):
            allocation.nodes, allocation.suspended = status.nodes, status.suspended
            allocation.said = "suspended by the scheduler" if status.suspended else ""
            allocation.started = allocation.needed = state.now
            record(state, allocation)
            for worker in allocation.workers.values():
                fit.refile(state, worker)
    elif not any(worker.connected for worker in allocation.workers.values()):
        now = ("queued", status.said, status.start)
        if now != (allocation.state, allocation.said, allocation.expected):
            allocation.state, allocation.said, allocation.expected = now
            record(state, allocation)


def same_node(one: str, other: str) -> bool:
    """Either may lack its domain. But c1.rack1 is not c1.rack2."""
    return f"{one}.".startswith(f"{other}.") or other.startswith(f"{one}.")


def _on_ended(state: State, allocation: Allocation, ended: o.Ended) -> None:
    wanted = allocation.state not in ("closing", "ended")
    cut = [
        (state.jobs[number], how) for number, how in allocation.cut.items() if number in state.jobs
    ]
    # A job that nobody waits for was stopped by us.
    culprits = [(job, how) for job, how in cut if job.watchers and ended.reason == "failed"]
    if allocation.state != "ended":
        allocation.nodes = ended.nodes or allocation.nodes
        by_us = not (wanted or culprits) and ended.reason in ("cancelled", "finished", "failed")
        _end(state, allocation, allocation.said if by_us else ended.said)
    without_worker = wanted and not allocation.joined and not allocation.adopted
    if without_worker and ended.reason in ("finished", "failed", "held", "walltime"):
        on_stillborn(state, allocation, ended.said)
    if ended.reason == "walltime":
        for job, how in cut:
            verdicts.cut_by_walltime(state, job, how.seconds, how.span)
        allocation.cut.clear()
    elif culprits:
        state.notify("worker", f"Allocation {allocation.number} failed: {ended.said}")
        for job, how in culprits:
            verdicts.cut_by_failure(state, job, how.alone, ended.said)
        allocation.cut.clear()
    allocation.failed |= ended.reason == "failed"
    for worker in allocation.workers.values():
        if not worker.connected and any(same_node(worker.hello.node, n) for n in ended.dead):
            worker.deadline = min(worker.deadline, state.now)
        if not worker.dead and not worker.connected:
            worker.suspects = frozenset(worker.leases if allocation.failed else ())


def _on_unlisted(state: State, allocation: Allocation) -> None:
    site = allocation.site
    if not allocation.suspended and any(w.connected for w in allocation.workers.values()):
        return  # Its workers know better, unless they are excused from their heartbeats.
    if allocation.handle:
        _on_ended(state, allocation, o.Ended("finished", "the scheduler no longer lists it"))
        return
    allocation.misses += 1
    poll_soon(state, site)
    if allocation.misses >= _MISSES:
        _end(state, allocation, "its submission never arrived")
        site.doubts_until = state.now + _DOUBT


def on_given_back(
    state: State, site: AllocationPool, handles: list[o.Handle], failed: bool
) -> None:
    site.giving_back, state.review = False, True
    if failed:
        site.failed_calls += 1
        site.unwanted.update(handles)
        site.next_give_back = state.now + min(site.config.allocation.poll, 2.0**site.failed_calls)
        return
    for handle in handles:
        allocation = state.allocations.get(handle.name)
        if allocation and allocation.handle and allocation.handle.id == handle.id:
            allocation.given_back = True
    poll_soon(state, site)


def call(state: State, site: AllocationPool) -> None:
    """Start the cancellation and the poll that are due."""
    for allocation in list(site.allocations.values()):
        # One that has ended is kept only while the scheduler might prove its workers dead.
        if allocation.state == "ended" and not allocation.workers and allocation.answered != NEVER:
            del site.allocations[allocation.number], state.allocations[allocation.name]
    if site.unwanted and not site.giving_back and state.now >= site.next_give_back:
        handles = sorted(site.unwanted, key=lambda handle: handle.id)
        site.unwanted, site.giving_back = set(), True
        state.out.effects.append(GiveBack(site.name, site.config, handles))
    if not site.allocations and state.now >= site.doubts_until:
        site.next_poll = NEVER
    elif state.now >= site.next_poll and site.poll_began is None:
        longest = site.config.allocation.poll if state.closing is None else 0.5
        site.poll_gap = min(longest, site.poll_gap * 2)
        site.poll_began, site.next_poll = state.now, state.now + site.poll_gap
        known = [a.handle for a in site.allocations.values() if a.handle]
        unheard = [a.number for a in site.allocations.values() if not a.joined]
        state.out.effects.append(Poll(site.name, site.config, site.prefix, known, unheard))
