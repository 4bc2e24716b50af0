"""What the dispatch core writes to the ledger and reads back. No I/O, and no clock."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from msgspec import Struct

from pilotage.wire.messages import Context, Detail, Extra, Spec, WorkerHello

DEPENDENCIES = ("needs", "after", "uses", "reads")
"""The lists in an `Extra` that name jobs which have to succeed first."""


# The records that are made for every job are structs, which cost as little as plain tuples.
class Definition(Struct, gc=False):
    """What a job is. In the ledger, `needs` and `after` in its `extra` still hold keys."""

    id: int
    key: bytes
    payload: bytes
    extra: Extra | None


class JobRow(Struct, gc=False):
    id: int
    spec: str
    state: str
    fence: int
    attempt: int
    worker: str | None
    history: dict[str, Any] | None  # Stored in the column `tally`.


class Recorded(JobRow, gc=False):
    """A job's row, with the `extra` of its definition."""

    extra: Extra | None


class Outcome(Struct, gc=False):
    """How an attempt ended. With no worker, how a job ended without an attempt."""

    job: int
    attempt: int
    worker: str | None
    verdict: str
    start: int = 0  # Microseconds since 1970. Zero is replaced by the time of writing.
    duration: int = 0
    peak: int = 0
    detail: Detail | None = None
    result: bytes = b""


class SiteRow(NamedTuple):
    name: str
    site: str  # From `site.encode`.
    active: bool
    trouble: str  # The latest tempfail or site error, until an allocation is accepted.
    retry_in: float | None  # Seconds from now. Reads back as None.


class Size(NamedTuple):
    """What an allocation asks for. None asks for nothing."""

    nodes: int | None = None
    cores: int | None = None
    memory: int | None = None
    gpus: int | None = None
    walltime: float | None = None
    # The scheduler may grant as little as this, if it can then start the allocation sooner.
    least_nodes: int | None = None
    least_walltime: float | None = None
    smallest: float = 0.0  # The `shaping.weight` below which its first job would not fit.
    why: str = ""  # For people, if it was chosen from ranges.


class AllocationRow(NamedTuple):
    number: int
    name: str
    site: str
    state: str
    id: str
    cluster: str
    said: str  # Why it waits, or why it ended.
    expected: str
    nodes: tuple[str, ...]
    size: Size | None = None  # None if a release that had no ranges asked for it.


class WorkerRow(NamedTuple):
    hello: WorkerHello
    state: str
    said: str


@dataclass
class Changes:
    """One write. Rows replace earlier ones with the same id; outcomes and notices are added."""

    facts: dict[str, str] = field(default_factory=dict)
    contexts: list[Context] = field(default_factory=list)
    specs: list[Spec] = field(default_factory=list)
    definitions: list[Definition] = field(default_factory=list)
    jobs: dict[int, JobRow] = field(default_factory=dict)
    outcomes: list[Outcome] = field(default_factory=list)
    counts: defaultdict[tuple[str, str], int] = field(default_factory=lambda: defaultdict(int))
    """What to add to the number of jobs, by step and state."""
    clients: dict[str, int] = field(default_factory=dict)
    sites: dict[str, SiteRow] = field(default_factory=dict)
    allocations: dict[int, AllocationRow] = field(default_factory=dict)
    workers: dict[str, WorkerRow] = field(default_factory=dict)
    notices: list[tuple[str, str]] = field(default_factory=list)
    """kind, text."""

    def __bool__(self) -> bool:
        return any(vars(self).values())


@dataclass
class Snapshot:
    """What a new holder needs to carry on."""

    next_job: int = 1
    next_allocation: int = 1
    # The waiting, leased and running jobs, by id. May be read only once.
    jobs: Iterable[JobRow] = ()
    # Of those, the ones that have dependencies: the ids of the ones that are not done.
    blockers: dict[int, list[int]] = field(default_factory=dict)
    last_of_format_1: int = 0  # The id of the last job that format 1 recorded.
    plan: dict[str, Any] | None = None
    ending: dict[str, Any] | None = None  # Of the plan.
    clients: dict[str, int] = field(default_factory=dict)
    sites: list[SiteRow] = field(default_factory=list)
    # Those that have not ended, and those of the workers below.
    allocations: list[AllocationRow] = field(default_factory=list)
    workers: list[WorkerRow] = field(default_factory=list)  # Those that are not gone.
