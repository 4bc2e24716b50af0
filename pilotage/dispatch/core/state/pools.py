"""The allocations that the run has or awaits, in one pool for each site."""

from collections import Counter
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from pilotage.dispatch.core.state.workers import Worker
from pilotage.ledger.records import Size
from pilotage.providers.outcomes import Handle
from pilotage.site import Site
from pilotage.site.types import Least


class Cut(NamedTuple):
    """An interrupted attempt, kept until the scheduler says why its allocation ended."""

    seconds: float
    span: float  # How long its worker had.
    alone: bool


@dataclass(slots=True, eq=False)
class Allocation:
    number: int
    name: str
    pool: "AllocationPool"
    config: Site  # The site as it was when this allocation was asked for.
    size: Size
    state: str = "asked"
    handle: Handle | None = None
    said: str = ""  # Why it waits, or why it ended.
    expected: str = ""  # When the scheduler expects it to start.
    nodes: tuple[str, ...] = ()
    workers: dict[str, Worker] = field(default_factory=dict)
    joined: bool = False  # Whether any worker ever connected.
    came_from: set[str] = field(default_factory=set)  # The nodes of all the workers that it had.
    avoids_doubted: bool = False
    most_workers: int = 0  # The most at once, which tells a late node from a lost one.
    used: bool = False  # Whether any job has run in it.
    draining: bool = False  # It gets no more jobs, so that a larger one can take its place.
    is_probe: bool = False  # It is smaller than the work calls for, so that it may start sooner.
    seen_queued: float = -inf  # When a poll last found it waiting.
    adopted: bool = False  # An earlier dispatcher asked for it.
    log: str = ""  # The end of what it printed, until a worker connects.
    asked: float = 0.0
    answered: float = 0.0  # When the submission returned. A poll that began earlier may miss it.
    misses: int = 0  # Polls that did not list it, while it had no id.
    started: float = inf
    needed: float = 0.0  # When there was last work for it.
    suspended: bool = False
    given_back: bool = False
    failed: bool = False  # Remembered, since HTCondor shows it as cancelled once it is removed.
    span: float = 0.0  # The most seconds that any of its workers had.
    cut: dict[int, Cut] = field(default_factory=dict)  # By job.

    @property
    def node_count(self) -> int:
        granted = len(self.nodes) if self.size.least_nodes else 0
        return granted or self.size.nodes or 1


def full_size(config: Site) -> Size:
    most = config.allocation
    return Size(most.nodes, most.cores, most.memory, most.gpus, most.walltime)


class Doubt(NamedTuple):
    """Why a node may be bad, while no worker on another node shows that the site file is good."""

    why: str
    since: float


class Capacity(NamedTuple):
    """The size of one node. None is unknown."""

    cores: int | None
    memory: int | None
    gpus: int


@dataclass(slots=True, eq=False)
class AllocationPool:
    """A site's allocations, and how asking for them has gone."""

    name: str
    config: Site
    prefix: str  # Begins the name of each of its allocations.
    active: bool = True
    allocations: dict[int, Allocation] = field(default_factory=dict)
    seen: Capacity | None = None  # The most that its workers reported.
    pythons: set[str] = field(default_factory=set)
    queue_wait: float = 0.0
    memory_per_core: float = 0.0  # What its workers got, if it has a range of cores and no memory.
    start_time: float = 10.0  # What a request allows for its worker to start.
    # The weights to which `holes` limits the next request, and for a while all of them.
    probe: float = inf
    ceiling: float = inf
    ceiling_until: float = -inf
    holes_until: float = -inf  # Until then, small requests are taken to start sooner than large.
    next_probe: float = -inf
    trouble: str = ""
    broken: bool = False  # The trouble is a site error, and not a tempfail.
    refused_since: float = inf
    refusals: int = 0
    ambiguous: int = 0  # Refusals in a row that a wrong request would also get.
    without_worker: int = 0  # Allocations in a row that brought no worker.
    doubted: dict[str, Doubt] = field(default_factory=dict)  # By node.
    avoid_doubted: bool = True  # False once avoiding them has brought no allocation.
    early_ends: Counter[str] = field(default_factory=Counter)  # Failed allocations, by node.
    unfit: int = 0  # Allocations, each asked for after the last, whose nodes suited no waiting job.
    unfit_at: float = -inf
    limit: int | None = None  # The scheduler's own limit on allocations, once it has said so.
    limit_until: float = 0.0
    next_ask: float = 0.0
    asking: bool = False
    next_poll: float = inf
    poll_gap: float = 1.0
    poll_began: float | None = None
    failed_calls: int = 0
    doubts_until: float = 0.0  # A lost submission may still arrive, so keep polling until then.
    unwanted: set[Handle] = field(default_factory=set)
    giving_back: bool = False
    next_give_back: float = 0.0

    @property
    def is_ranged(self) -> bool:
        least = self.config.allocation.least
        return least != Least(poll=least.poll)

    @property
    def needs_gpus(self) -> bool:
        """Whether even its smallest allocation takes a GPU."""
        return bool(self.config.allocation.gpus) and self.config.allocation.least.gpus != 0


@dataclass(slots=True, eq=False)
class Pools:
    by_name: dict[str, AllocationPool] = field(default_factory=dict)
    allocations: dict[str, Allocation] = field(default_factory=dict)  # By name.
    without_gpus: list[AllocationPool] = field(default_factory=list)  # That may still give nodes.
    any_ranged: bool = False
    next_number: int = 1
    review: bool = True  # Look at the allocations in this turn, without waiting for a tick.
