"""Clients connecting and leaving, which decides when the dispatcher closes."""

from pilotage.dispatch.core import plans
from pilotage.dispatch.core.graph import watching
from pilotage.dispatch.core.pools import allocations, sites
from pilotage.dispatch.core.state import State
from pilotage.dispatch.core.state.clients import Client
from pilotage.site import Site
from pilotage.wire.messages import ClientHello, Leave, Left, Notice, Welcome

_FIRST_CLIENT = 20.0  # How long the process that started the dispatcher has to connect.
_RETURN = 3.0  # How long a client that lost its connection has to come back.
_CLOSING = 30.0  # How long to wait for the scheduler to take the allocations back.


def on_hello(state: State, hello: ClientHello, configs: list[Site]) -> None:
    client = state.clients.by_id.get(hello.client)
    if client is None:
        client = state.clients.by_id[hello.client] = Client(hello.client)
        client.first_job = state.graph.next_id
        if configs and not hello.observer:
            sites.configure(state, configs)
    client.connected, client.observer = True, hello.observer
    client.values, client.max_workers = hello.values, hello.max_workers
    state.out.outgoing[client.id] = [Welcome(state.epoch)]
    if hello.observer:
        state.clients.observed = True
    else:
        state.clients.last_seen = state.now
        state.clients.found_disk_full.clear()  # Its user may have made room.
        state.pools.review = True


def on_disconnect(state: State, client: Client) -> None:
    client.connected = False
    if not client.observer:
        state.clients.last_seen = state.now


def halt_for_full_disk(state: State) -> None:
    said, state.clients.disk_full = state.clients.disk_full, ""
    watching.halt(
        state, 75, f"The disk is full or over its quota: make room. No job has failed.\n{said}"
    )


def _report_leftovers(state: State, client: Client) -> None:
    """Only at a script's end is it known which of an earlier script's jobs it does not want."""
    if not client.values or client.jobs or client.id not in state.clients.batches:
        return
    left = sum(
        job.id < client.first_job
        and job.id not in state.graph.stranded
        and bool(job.spec.step and not job.spec.planned)
        and not any(watcher.connected for watcher in job.watchers)
        for job in state.graph.jobs.values()
    )
    if left:
        text = (
            f"This run still has {left:,} unfinished job{'s' * (left > 1)} of an earlier script. "
            "`pilotage resubmit` finishes such jobs, and `pilotage cancel` ends them."
        )
        state.out.send(client.id, Notice(text))


def on_leave(state: State, client: Client, leave: Leave) -> None:
    others_due = state.now < state.clients.expected_until and not all(
        j.watchers for j in state.graph.jobs.values()
    )
    _report_leftovers(state, client)
    watching.park(state, client)
    plans.on_leave(state, client, leave)
    client.connected = False
    del state.clients.by_id[client.id]
    if leave.dismiss:
        dismiss(state)
    if leave.dismiss or not (client.observer or state.stay or _is_wanted(state)):
        state.clients.leaving.append(client)
        if not others_due:
            _close(state)
    else:
        state.out.send(client.id, Left(last=False))


def _answer_goodbyes(state: State) -> None:
    """Answer the clients that left just after a takeover, when others might still reconnect."""
    if _is_wanted(state):
        for client in state.clients.leaving:
            state.out.send(client.id, Left(last=False))
        state.clients.leaving.clear()
    elif state.now >= state.clients.expected_until:
        _close(state)


def dismiss(state: State) -> None:
    if state.closing is None:
        watching.halt(state, 75, "The run's dispatcher was stopped. No job has failed for this.")
        _close(state)


def _is_wanted(state: State) -> bool:
    clients = state.clients.by_id.values()
    return state.plans.active or any(c.jobs or (c.connected and not c.observer) for c in clients)


def _close(state: State) -> None:
    if state.closing is not None:
        return
    state.closing = state.now
    for allocation in list(state.pools.allocations.values()):
        allocations.retire(state, allocation, "the run has no more use for it")
    for worker in state.workers.by_id.values():
        allocations.stop(state, worker, "the run has no more use for it")
    state.pools.review = True


def on_tick(state: State) -> None:
    for client in [c for c in state.clients.by_id.values() if not c.connected and not c.jobs]:
        del state.clients.by_id[client.id]
    if state.stay or state.closing is not None:
        return
    if state.clients.leaving:
        _answer_goodbyes(state)
        return
    connected = [client for client in state.clients.by_id.values() if client.connected]
    if state.plans.active or any(not client.observer for client in connected):
        return
    if state.clients.last_seen is None:
        # Started for an observer, or for a client that has not arrived yet.
        expected = (connected or not state.clients.observed) and not state.plans.planners
        if expected and state.now - state.began < _FIRST_CLIENT:
            return
    elif state.now - state.clients.last_seen < _RETURN:
        return
    elif state.temporary:
        state.abandoned = True
        _close(state)
    if not state.workers.leases and not _is_wanted(state):
        _close(state)


def finish_closing(state: State) -> None:
    """Close once the scheduler has everything back, or clearly will not answer."""
    if state.closing is None or state.closed:
        return
    pools = [
        pool for pool in state.pools.by_name.values() if sites.may_hold_allocations(state, pool)
    ]
    working = any(worker.connected for worker in state.workers.by_id.values())
    hopeful = any(pool.failed_calls < 2 for pool in pools)
    if state.plans.finishing or ((working or hopeful) and state.now - state.closing < _CLOSING):
        return
    state.closed = True
    left = [
        allocation.handle.id if allocation.handle else allocation.name
        for allocation in state.pools.allocations.values()
        if allocation.state != "ended" and not allocation.given_back
    ]
    warning = ""
    if left:
        warning = (
            f"The scheduler did not confirm the end of {', '.join(left)}. Such an allocation "
            "ends by itself once its workers find no dispatcher, or you can cancel it."
        )
        state.changes.notices.append(("worker", warning))
    for client in state.clients.leaving:
        state.out.send(client.id, Left(last=True, warning=warning))
