"""All that the core knows. It holds unfinished jobs only, and no payloads."""

from __future__ import annotations

from dataclasses import dataclass, field
from random import Random
from typing import Any, Final, NamedTuple

from pilotage.dispatch.core.instructions import Instructions
from pilotage.ledger.records import Changes, Outcome
from pilotage.providers.outcomes import Handle
from pilotage.site import Site
from pilotage.wire.messages import Notice, Spec, WorkerHello

WAITING: Final = "waiting"
LEASED: Final = "leased"
RUNNING: Final = "running"

NEVER: Final = float("inf")


@dataclass(slots=True, eq=False)
class Job:
    id: int
    spec: Spec
    state: str = WAITING
    fence: int = 0
    attempt: int = 0
    worker: Worker | None = None
    # What earlier attempts left, kept in the ledger; see `verdicts`. Replaced, never changed.
    tally: dict[str, Any] | None = None
    # The clients that wait for it. The first owns it. With none, it is parked.
    watchers: tuple[Client, ...] = ()
    blockers: set[int] | None = None  # Unfinished dependencies. None if it never had any.
    dependants: list[Job] | None = None
    lane: ReadyQueue | None = None  # Where it is queued, or was when it was leased.
    order: int | None = None  # Its place in the lane, while it is queued.


class Shape(NamedTuple):
    """What decides where a job can run."""

    step: str
    context: str | None  # Of a call. Commands run under any Python.
    cores: int
    memory: int
    gpus: int
    nodes: int
    time: float  # Its own limit, unless it checkpoints.
    checkpoints: bool
    at_least: float = 0.0  # What an attempt that the walltime cut off suggests that it needs.
    alone: bool = False
    avoid: str = ""  # The node where it just failed.


@dataclass(slots=True, eq=False)
class ReadyQueue:
    """One client's runnable jobs of one shape: a heap of orders, some of them stale."""

    owner: Client
    shape: Shape
    heap: list[int] = field(default_factory=list)
    count: int = 0
    overtaken: int = 0  # Cores that went to later jobs while its first was too wide to start.
    # The same for each worker that its jobs cannot fill, since one last started there.
    overtaken_on: dict[Worker, int] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class Client:
    id: str
    connected: bool = False
    observer: bool = False
    values: bool = False
    max_workers: int = 0
    jobs: int = 0  # That it watches.
    leases: int = 0  # Of the jobs that it owns.
    cores: int = 0
    served: int = 0  # When it last got a lease, as a count.
    alone: tuple[Client, ...] = ()  # Itself: one tuple serves all the jobs that only it watches.

    def __post_init__(self) -> None:
        self.alone = (self,)


@dataclass(slots=True, eq=False)
class Worker:
    id: str
    hello: WorkerHello
    allocation: Allocation | None
    came: float
    heard: float
    deadline: float  # When its guard has surely killed its jobs.
    overdue: float = 0.0  # When it will have missed too many heartbeats.
    connected: bool = False
    stopping: bool = False
    ends: float = NEVER
    span: float = NEVER  # How long it had when it was new.
    leases: dict[int, Job] = field(default_factory=dict)
    # Taken by its leases. Prefetching takes more than it has.
    cores: int = 0
    memory: int = 0
    gpus: int = 0
    reserved: bool = False  # For a job that takes it whole, though its agent may see room.
    reported: float = 0.0  # When it last finished a job, or began to prefetch.
    stalled: bool = False  # Its prefetched jobs were recalled, and none has finished since.
    prefetch_level: int | None = None  # Of its least urgent prefetched job.
    spool_due: float = 0.0  # NEVER while its spool is being read.
    spool_asked: float = 0.0
    dead: str = ""  # How it died, on its guard's word. Its spool is still to be read.
    suspects: frozenset[int] = frozenset()  # The jobs that may have taken it down.


@dataclass(slots=True, eq=False)
class Allocation:
    number: int
    name: str
    site: AllocationPool
    config: Site  # As it was when this was asked for.
    state: str = "asked"
    handle: Handle | None = None
    said: str = ""
    expected: str = ""
    nodes: tuple[str, ...] = ()
    workers: dict[str, Worker] = field(default_factory=dict)
    joined: bool = False  # Whether any worker ever came.
    most_workers: int = 0  # At once, so far. It tells a node that is late from one that was lost.
    adopted: bool = False
    log: str = ""  # The end of what it printed, until a worker comes.
    asked: float = 0.0
    answered: float = 0.0  # NEVER during the submission. An earlier poll may have missed it.
    misses: int = 0  # Polls that did not list it, while it had no id.
    started: float = NEVER
    needed: float = 0.0  # When there was last work for it.
    suspended: bool = False
    given_back: bool = False
    failed: bool = False  # By the scheduler's word. Once it is removed, it shows as cancelled.
    span: float = 0.0
    cut: dict[int, Cut] = field(default_factory=dict)  # By job.


class Cut(NamedTuple):
    """An interrupted attempt, until the scheduler says why its allocation ended."""

    seconds: float
    span: float  # How long its worker had.
    alone: bool


class Capacity(NamedTuple):
    """Of one node. None is unknown."""

    cores: int | None
    memory: int | None
    gpus: int


@dataclass(slots=True, eq=False)
class AllocationPool:
    """A site, and how asking it has gone."""

    name: str
    config: Site
    prefix: str
    active: bool = True
    allocations: dict[int, Allocation] = field(default_factory=dict)
    seen: Capacity | None = None  # The most that its workers reported.
    pythons: set[str] = field(default_factory=set)
    queue_wait: float = 0.0
    trouble: str = ""
    broken: bool = False  # The trouble is a site error.
    refused_since: float = NEVER
    refusals: int = 0
    ambiguous: int = 0
    without_worker: int = 0  # Allocations in a row that brought no worker.
    unfit: int = 0  # Allocations, each asked for after the last, whose nodes suited no waiting job.
    unfit_at: float = -NEVER
    limit: int | None = None  # The scheduler's own limit on allocations, once it has said so.
    limit_until: float = 0.0
    next_ask: float = 0.0
    asking: bool = False
    next_poll: float = NEVER
    poll_gap: float = 1.0
    poll_began: float | None = None
    failed_calls: int = 0
    doubts_until: float = 0.0  # A lost submission may still land, so keep looking until then.
    unwanted: set[Handle] = field(default_factory=set)
    giving_back: bool = False
    next_give_back: float = 0.0


@dataclass(slots=True)
class Timing:
    """How long a step's jobs take."""

    mean: float
    high: float


class Fault(NamedTuple):
    """A failure that may be the node's. It stands if no other node can try the job."""

    node: str
    outcome: Outcome
    when: float


@dataclass(slots=True, eq=False)
class Cancellation:
    """A `Cancel` that waits for workers to say whether they started its jobs."""

    client: Client
    request: int
    deadline: float
    jobs: set[int] = field(default_factory=set)
    count: int = 0


@dataclass(slots=True, eq=False)
class State:
    run_id: str
    epoch: int
    stay: bool
    temporary: bool
    random: Random
    now: float
    began: float
    changes: Changes = field(default_factory=Changes)
    out: Instructions = field(default_factory=Instructions)

    next_job: int = 1
    jobs: dict[int, Job] = field(default_factory=dict)
    lanes: dict[tuple[Any, ...], ReadyQueue] = field(default_factory=dict)
    delayed: dict[int, float] = field(default_factory=dict)
    faults: dict[int, Fault] = field(default_factory=dict)
    stranded: dict[int, str] = field(default_factory=dict)
    timings: dict[str, Timing] = field(default_factory=dict)
    no_room: str = ""  # Why the clients are about to hear that the disk is full.
    leases: int = 0
    served: int = 0

    clients: dict[str, Client] = field(default_factory=dict)
    batches: dict[str, int] = field(default_factory=dict)
    cancellations: list[Cancellation] = field(default_factory=list)
    last_client: float | None = None  # When one that is no observer last came or went.
    observed: bool = False
    reunion: float = 0.0  # Until when an earlier holder's clients may still be on their way.

    workers: dict[str, Worker] = field(default_factory=dict)
    # Ordered sets, so that placing jobs never scans the workers that are busy.
    free: dict[Worker, None] = field(default_factory=dict)
    roomy: dict[Worker, None] = field(default_factory=dict)  # May have room to prefetch.
    prefetching: dict[Worker, None] = field(default_factory=dict)
    prefetch_level: int | None = None  # No prefetched job is less urgent.
    lent: dict[int, list[Worker]] = field(default_factory=dict)  # A multi-node job's other nodes.
    benched: set[str] = field(default_factory=set)
    incompatible: dict[tuple[str | None, str], str] = field(default_factory=dict)

    next_allocation: int = 1
    sites: dict[str, AllocationPool] = field(default_factory=dict)
    allocations: dict[str, Allocation] = field(default_factory=dict)
    review: bool = True  # Look at the allocations in this turn, without waiting for a tick.

    closing: float | None = None  # When it began.
    leaving: list[Client] = field(default_factory=list)  # Their goodbyes are still unanswered.
    abandoned: bool = False  # A temporary run lost its client.
    closed: bool = False

    def notify(self, kind: str, text: str) -> None:
        self.changes.notices.append((kind, text))
        for client in self.clients.values():
            if client.connected and not client.observer:
                self.out.send(client.id, Notice(text))
