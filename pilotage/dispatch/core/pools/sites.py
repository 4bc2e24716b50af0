"""The run's sites, and what their refusals mean: tempfails, limits and site errors."""

from hashlib import sha256
from math import inf

from pilotage import site as site_files
from pilotage.dispatch.core.placement import queues
from pilotage.dispatch.core.state import State
from pilotage.dispatch.core.state.pools import Allocation, AllocationPool
from pilotage.ledger.records import SiteRow
from pilotage.providers.outcomes import Busy
from pilotage.site import Site, traits

_MAX_BACKOFF = 60.0
_MAX_AMBIGUOUS = 5  # Give up early on refusals that a wrong request would also get.
_LIMIT_MEMORY = 600.0  # Other work of the user's may have been what filled the limit.


def add(state: State, name: str, config: Site) -> AllocationPool:
    # Two sites may describe one cluster, and neither must take the other's allocations for strays.
    tag = sha256(name.encode(errors="replace")).hexdigest()[:4]
    pool = state.pools.by_name[name] = AllocationPool(
        name, config, f"pilotage-{state.run_id[:8]}-{tag}-"
    )
    return pool


def record(state: State, pool: AllocationPool) -> None:
    retry_in = max(0.0, pool.next_ask - state.now) if pool.trouble and not pool.broken else None
    encoded = site_files.encode(pool.config)
    state.changes.sites[pool.name] = SiteRow(
        pool.name, encoded, pool.active, pool.trouble, retry_in
    )


def configure(state: State, configs: list[Site]) -> None:
    """Make these the run's sites. The others stay known, until their allocations are gone."""
    chosen = []
    for config in configs:
        name, scheduler = config.name, traits(config).scheduler
        known = state.pools.by_name.get(name)
        if known and traits(known.config).scheduler != scheduler:
            name = f"{name} ({scheduler})"
        pool = state.pools.by_name.get(name) or add(state, name, config)
        if pool.config != config:
            pool.config, pool.seen, pool.pythons = config, None, set()
            pool.memory_per_core = 0.0
            clear_trouble(pool)
        queues.add_limit(state, config.allocation.memory)
        queues.add_limit(state, config.allocation.walltime)
        chosen.append(pool)
    for pool in state.pools.by_name.values():
        pool.active = pool in chosen
        record(state, pool)
    note_gpu_free(state)
    state.pools.any_ranged = any(pool.is_ranged for pool in chosen)
    state.pools.review = True


def clear_trouble(pool: AllocationPool) -> None:
    pool.trouble, pool.broken, pool.without_worker, pool.unfit = "", False, 0, 0
    pool.doubted, pool.avoid_doubted = {}, True
    clear_refusals(pool)


def clear_refusals(pool: AllocationPool) -> None:
    pool.refused_since, pool.refusals, pool.ambiguous, pool.next_ask = inf, 0, 0, 0.0


def live(pool: AllocationPool) -> list[Allocation]:
    """The allocations that count against `max`."""
    return [a for a in pool.allocations.values() if a.state != "ended" and not a.given_back]


def most(state: State, pool: AllocationPool) -> int:
    limited = pool.limit is not None and state.now < pool.limit_until
    return (
        min(pool.config.allocation.max, pool.limit or 0) if limited else pool.config.allocation.max
    )


def least(state: State, pool: AllocationPool) -> int:
    clients = state.clients.by_id.values()
    attended = state.stay or any(client.connected and not client.observer for client in clients)
    return pool.config.allocation.min if pool.active and attended else 0


def note_gpu_free(state: State) -> None:
    pools = (pool for pool in state.pools.by_name.values() if pool.active and not pool.needs_gpus)
    state.pools.without_gpus = [pool for pool in pools if not is_exhausted(state, pool)]


def may_hold_allocations(state: State, pool: AllocationPool) -> bool:
    """Whether the scheduler may still have something of ours."""
    return (
        bool(pool.unwanted)
        or pool.giving_back
        or any(allocation.state != "ended" for allocation in pool.allocations.values())
        or (state.now < pool.doubts_until and pool.next_poll <= state.now)
        or pool.poll_began is not None
    )


def on_granted(state: State, pool: AllocationPool) -> None:
    clear_refusals(pool)
    if pool.trouble and not pool.broken:
        pool.trouble = ""
        record(state, pool)


def on_busy(state: State, pool: AllocationPool, busy: Busy) -> None:
    pool.refused_since = min(pool.refused_since, state.now)
    pool.refusals += 1
    pool.ambiguous = pool.ambiguous + 1 if busy.ambiguous else 0
    accepted = sum(allocation.handle is not None for allocation in live(pool))
    if busy.limit and accepted:
        pool.limit, pool.limit_until = accepted, state.now + _LIMIT_MEMORY
    backoff = min(_MAX_BACKOFF, 2.0 ** min(pool.refusals - 1, 10)) * state.random.uniform(
        0.75, 1.25
    )
    pool.next_ask = state.now + backoff
    if pool.broken:
        return
    if busy.said != pool.trouble:
        state.notify("tempfail", f"{pool.name} gives no allocation for now: {busy.said}")
    pool.trouble = busy.said
    record(state, pool)


def on_rejected(state: State, pool: AllocationPool, said: str, key: str = "") -> None:
    place = f"{key} in {pool.config.source}" if key else pool.config.source
    pool.broken, pool.trouble = True, f"{said}\nCheck {place}."
    record(state, pool)
    text = f"Site error at {pool.name}: {pool.trouble}"
    others = any(other.active and not other.broken for other in state.pools.by_name.values())
    if others or state.workers.leases or not state.queues.ready:
        state.notify("site-error", text)
    else:  # The halt that follows says it.
        state.changes.notices.append(("site-error", text))
    state.pools.review = True


def is_exhausted(state: State, pool: AllocationPool) -> bool:
    """Whether nothing more is to be expected of the site."""
    if any(a.state in ("queued", "running") or a.answered == inf for a in live(pool)):
        return False
    out_of_patience = state.now - pool.refused_since >= pool.config.allocation.patience
    return pool.broken or out_of_patience or pool.ambiguous >= _MAX_AMBIGUOUS


def complaint(state: State, pool: AllocationPool) -> str:
    if pool.broken:
        return f"Site error at {pool.name}: {pool.trouble}"
    text = (
        f"{pool.name} gave no allocation in {state.now - pool.refused_since:.0f} s of trying. "
        f"The scheduler said: {pool.trouble}"
    )
    if pool.ambiguous >= _MAX_AMBIGUOUS:
        text += f"\nIf this goes on, the request may be wrong: check {pool.config.source}."
    return text
