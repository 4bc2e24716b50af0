"""Clients coming and going, and so when the dispatcher closes."""

from pilotage.dispatch.core.graph import jobs
from pilotage.dispatch.core.pools import allocations, sites
from pilotage.dispatch.core.state import Client, State
from pilotage.site import Site
from pilotage.wire.messages import ClientHello, Halt, Leave, Left, Welcome

_FIRST_CLIENT = 20.0  # How long the process that started the dispatcher has to connect.
_RETURN = 3.0  # How long a client that lost its connection has to come back.
_CLOSING = 30.0  # How long to wait for the scheduler to take the allocations back.


def on_hello(state: State, hello: ClientHello, configs: list[Site]) -> bool:
    """Whether to take the connection."""
    if state.closing is not None:
        return False
    client = state.clients.get(hello.client)
    if client is None:
        client = state.clients[hello.client] = Client(hello.client)
        if configs and not hello.observer:
            sites.configure(state, configs)
    client.connected, client.observer = True, hello.observer
    client.values, client.max_workers = hello.values, hello.max_workers
    state.out.outgoing[client.id] = [Welcome(state.epoch)]
    if hello.observer:
        state.observed = True
    else:
        state.last_client = state.now
        state.review = True
    return True


def on_disconnect(state: State, client: Client) -> None:
    client.connected = False
    if not client.observer:
        state.last_client = state.now


def park(state: State, client: Client) -> None:
    if client.jobs:
        for job in [job for job in state.jobs.values() if client in job.watchers]:
            jobs.unwatch(state, job, client)
    state.review = True


def halt(state: State, exit_code: int, text: str) -> None:
    """Tell every client with unfinished jobs that they cannot run."""
    state.changes.notices.append(("halt", text))
    for client in state.clients.values():
        if client.jobs:
            if client.connected:
                state.out.send(client.id, Halt(exit_code, text))
            park(state, client)


def halt_for_room(state: State) -> None:
    said, state.no_room = state.no_room, ""
    halt(state, 75, f"The disk is full or over its quota: make room. No job has failed.\n{said}")


def on_leave(state: State, client: Client, leave: Leave) -> None:
    others_due = state.now < state.reunion and not all(j.watchers for j in state.jobs.values())
    park(state, client)
    client.connected = False
    del state.clients[client.id]
    if leave.dismiss:
        dismiss(state)
    if leave.dismiss or not (client.observer or state.stay or _is_wanted(state)):
        state.leaving.append(client)
        if not others_due:
            _close(state)
    else:
        state.out.send(client.id, Left(last=False))


def _settle_goodbyes(state: State) -> None:
    """Of clients that left just after a takeover, when they could not be known to be the last."""
    if _is_wanted(state):
        for client in state.leaving:
            state.out.send(client.id, Left(last=False))
        state.leaving.clear()
    elif state.now >= state.reunion:
        _close(state)


def dismiss(state: State) -> None:
    if state.closing is None:
        halt(state, 75, "The run's dispatcher was stopped. No job has failed for this.")
        _close(state)


def _is_wanted(state: State) -> bool:
    return any(c.jobs or (c.connected and not c.observer) for c in state.clients.values())


def _close(state: State) -> None:
    if state.closing is not None:
        return
    state.closing = state.now
    for allocation in list(state.allocations.values()):
        allocations.retire(state, allocation, "the run has no more use for it")
    for worker in state.workers.values():
        allocations.stop(state, worker, "the run has no more use for it")
    state.review = True


def on_tick(state: State) -> None:
    for client in [c for c in state.clients.values() if not c.connected and not c.jobs]:
        del state.clients[client.id]
    if state.stay or state.closing is not None:
        return
    if state.leaving:
        _settle_goodbyes(state)
        return
    connected = [client for client in state.clients.values() if client.connected]
    if any(not client.observer for client in connected):
        return
    if state.last_client is None:
        # Started for an observer, or for a client that has not arrived yet.
        expected = connected or not state.observed
        if expected and state.now - state.began < _FIRST_CLIENT:
            return
    elif state.now - state.last_client < _RETURN:
        return
    elif state.temporary:
        state.abandoned = True
        _close(state)
    if not state.leases and not _is_wanted(state):
        _close(state)


def finish_closing(state: State) -> None:
    """Close once the scheduler has everything back, or clearly will not answer."""
    if state.closing is None or state.closed:
        return
    suppliers = [site for site in state.sites.values() if sites.has_business(state, site)]
    working = any(worker.connected for worker in state.workers.values())
    hopeful = any(site.failed_calls < 2 for site in suppliers)
    if (working or hopeful) and state.now - state.closing < _CLOSING:
        return
    state.closed = True
    left = [
        allocation.handle.id if allocation.handle else allocation.name
        for allocation in state.allocations.values()
        if allocation.state != "ended" and not allocation.given_back
    ]
    warning = ""
    if left:
        warning = (
            f"The scheduler did not confirm the end of {', '.join(left)}. Such an allocation "
            "ends by itself once its workers find no dispatcher, or you can cancel it."
        )
        state.changes.notices.append(("worker", warning))
    for client in state.leaving:
        state.out.send(client.id, Left(last=True, warning=warning))
