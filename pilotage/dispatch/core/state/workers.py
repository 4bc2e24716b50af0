"""The workers that are connected, or whose attempts may still be alive."""

from dataclasses import dataclass, field
from math import inf
from typing import TYPE_CHECKING

from pilotage.wire.messages import WorkerHello

if TYPE_CHECKING:  # Jobs and allocations name their workers, and these point back.
    from pilotage.dispatch.core.state.graph import Job
    from pilotage.dispatch.core.state.pools import Allocation


@dataclass(slots=True, eq=False)
class Worker:
    id: str
    hello: WorkerHello
    allocation: "Allocation | None"
    came: float
    heard: float = 0.0
    deadline: float = 0.0  # When its guard has surely killed its jobs.
    overdue: float = 0.0  # When it will have missed too many heartbeats.
    connected: bool = False
    stopping: bool = False
    ends: float = inf
    span: float = inf  # How many seconds it had when it was new.
    leases: dict[int, "Job"] = field(default_factory=dict)
    # What its leases take. With prefetched jobs, that is more than it has.
    cores: int = 0
    memory: int = 0
    gpus: dict[int, tuple[int, ...]] = field(default_factory=dict)  # Their indices, by job.
    free_gpus: list[int] = field(default_factory=list)  # The thousandths that each has left.
    crowded: set[int] = field(default_factory=set)  # The jobs that have had to share a GPU.
    reserved: bool = False  # One job takes it whole, though its agent may see room for more.
    slots: int = 0  # While it prefetches for a client with `max_workers`, how many it may run.
    reported: float = 0.0  # When it last finished a job, or began to prefetch.
    stalled: bool = False  # Its prefetched jobs were recalled, and none has finished since.
    prefetch_level: int | None = None  # The level of its least urgent prefetched job.
    spool_due: float = 0.0  # When to read its spool next. Infinite while it is being read.
    spool_asked: float = 0.0
    dead: str = ""  # How its guard says that it died. Its spool is still to be read.
    suspects: frozenset[int] = frozenset()  # The jobs that may have killed it.


@dataclass(slots=True, eq=False)
class Workers:
    by_id: dict[str, Worker] = field(default_factory=dict)
    leases: int = 0
    # Ordered sets, so that placing jobs never scans the workers that are busy.
    free: dict[Worker, None] = field(default_factory=dict)
    can_prefetch: dict[Worker, None] = field(default_factory=dict)
    prefetching: dict[Worker, None] = field(default_factory=dict)
    limited: dict[Worker, None] = field(default_factory=dict)  # Those that have `slots`.
    prefetch_level: int | None = None  # No prefetched job is less urgent than this.
    lent: dict[int, list[Worker]] = field(default_factory=dict)  # A multi-node job's other nodes.
    # Why a version of Python cannot load a context's functions, by context and version.
    incompatible: dict[tuple[str | None, str], str] = field(default_factory=dict)
