"""The run's sites, and what their refusals mean: tempfails, limits and site errors."""

from hashlib import sha256

from pilotage import site as site_files
from pilotage.dispatch.core.state import NEVER, Allocation, AllocationPool, State
from pilotage.ledger.records import SiteRow
from pilotage.providers.outcomes import Busy
from pilotage.site import Site

_MAX_BACKOFF = 60.0
_MAX_AMBIGUOUS = 5  # Refusals that a wrong request gets too are not worth the whole patience.
_LIMIT_MEMORY = 600.0  # Other work of the user's may have been what filled the limit.


def add(state: State, name: str, config: Site) -> AllocationPool:
    # Two sites may describe one cluster, and neither must take the other's allocations for strays.
    tag = sha256(name.encode(errors="replace")).hexdigest()[:4]
    site = state.sites[name] = AllocationPool(name, config, f"pilotage-{state.run_id[:8]}-{tag}-")
    return site


def record(state: State, site: AllocationPool) -> None:
    retry_in = max(0.0, site.next_ask - state.now) if site.trouble and not site.broken else None
    encoded = site_files.encode(site.config)
    state.changes.sites[site.name] = SiteRow(
        site.name, encoded, site.active, site.trouble, retry_in
    )


def _scheduler(config: Site) -> str:
    inside = config.provider == "slurm" and config.slurm.submit == "inside"
    return "inside" if inside else config.provider


def configure(state: State, configs: list[Site]) -> None:
    """Make these the run's sites. The others stay known, until their allocations are gone."""
    chosen = []
    for config in configs:
        name = config.name
        if name in state.sites and _scheduler(state.sites[name].config) != _scheduler(config):
            name = f"{name} ({_scheduler(config)})"
        site = state.sites.get(name) or add(state, name, config)
        if site.config != config:
            site.config, site.seen, site.pythons = config, None, set()
            forgive(site)
        chosen.append(site)
    for site in state.sites.values():
        site.active = site in chosen
        record(state, site)
    state.review = True


def forgive(site: AllocationPool) -> None:
    site.trouble, site.broken, site.without_worker, site.unfit = "", False, 0, 0
    clear_refusals(site)


def clear_refusals(site: AllocationPool) -> None:
    site.refused_since, site.refusals, site.ambiguous, site.next_ask = NEVER, 0, 0, 0.0


def live(site: AllocationPool) -> list[Allocation]:
    """Those that count against `max`."""
    return [a for a in site.allocations.values() if a.state != "ended" and not a.given_back]


def has_business(state: State, site: AllocationPool) -> bool:
    """Whether the scheduler may still have something of ours."""
    return (
        bool(site.unwanted)
        or site.giving_back
        or any(allocation.state != "ended" for allocation in site.allocations.values())
        or (state.now < site.doubts_until and site.next_poll <= state.now)
        or site.poll_began is not None
    )


def on_granted(state: State, site: AllocationPool) -> None:
    clear_refusals(site)
    if site.trouble and not site.broken:
        site.trouble = ""
        record(state, site)


def on_busy(state: State, site: AllocationPool, busy: Busy) -> None:
    site.refused_since = min(site.refused_since, state.now)
    site.refusals += 1
    site.ambiguous = site.ambiguous + 1 if busy.ambiguous else 0
    accepted = sum(allocation.handle is not None for allocation in live(site))
    if busy.limit and accepted:
        site.limit, site.limit_until = accepted, state.now + _LIMIT_MEMORY
    backoff = min(_MAX_BACKOFF, 2.0 ** min(site.refusals - 1, 10)) * state.random.uniform(
        0.75, 1.25
    )
    site.next_ask = state.now + backoff
    if site.broken:
        return
    if busy.said != site.trouble:
        state.notify("tempfail", f"{site.name} gives no allocation for now: {busy.said}")
    site.trouble = busy.said
    record(state, site)


def on_rejected(state: State, site: AllocationPool, said: str, key: str = "") -> None:
    place = f"{key} in {site.config.source}" if key else site.config.source
    site.broken, site.trouble = True, f"{said}\nCheck {place}."
    record(state, site)
    text = f"Site error at {site.name}: {site.trouble}"
    others = any(other.active and not other.broken for other in state.sites.values())
    if others or state.leases or not state.lanes:
        state.notify("site-error", text)
    else:  # The halt that follows says it.
        state.changes.notices.append(("site-error", text))
    state.review = True


def is_spent(state: State, site: AllocationPool) -> bool:
    """Whether nothing more is to be expected of the site."""
    if any(a.state in ("queued", "running") or a.answered == NEVER for a in live(site)):
        return False
    out_of_patience = state.now - site.refused_since >= site.config.allocation.patience
    return site.broken or out_of_patience or site.ambiguous >= _MAX_AMBIGUOUS


def complaint(state: State, site: AllocationPool) -> str:
    if site.broken:
        return f"Site error at {site.name}: {site.trouble}"
    text = (
        f"{site.name} gave no allocation in {state.now - site.refused_since:.0f} s of trying. "
        f"The scheduler said: {site.trouble}"
    )
    if site.ambiguous >= _MAX_AMBIGUOUS:
        text += f"\nIf this goes on, the request may be wrong: check {site.config.source}."
    return text
