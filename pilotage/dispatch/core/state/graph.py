"""The unfinished jobs, and which of them wait for which."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Final

from pilotage.dispatch.core.state.clients import Client
from pilotage.dispatch.core.state.queues import ReadyQueue, Shape
from pilotage.dispatch.core.state.workers import Worker
from pilotage.wire.messages import Spec

WAITING: Final = "waiting"
LEASED: Final = "leased"
RUNNING: Final = "running"

_NO_SHAPE = Shape("", None, 0, 0, 0, 0, 0.0, False)


@dataclass(slots=True, eq=False)
class Job:
    id: int
    spec: Spec
    state: str = WAITING
    fence: int = 0
    attempt: int = 0
    worker: Worker | None = None
    # Facts about earlier attempts, listed in `graph.verdicts`. A row that is not yet written may
    # share this dictionary, so it is replaced and never changed.
    history: dict[str, Any] | None = None
    # The clients that wait for it. The first owns it. With none, it is parked.
    watchers: tuple[Client, ...] = ()
    blockers: set[int] | None = None  # Its unfinished dependencies, or None if it never had any.
    dependants: list["Job"] | None = None
    queue: ReadyQueue | None = None  # Where it is queued, or was when it was leased.
    shape: Shape = _NO_SHAPE  # What it needed when it was last queued.
    since: float = 0.0  # When it was last leased.
    order: int | None = None  # Its place in the queue, while it is queued.
    lending: bool = False  # It waits for its children, and its lease takes nothing meanwhile.

    @property
    def parent(self) -> int | None:
        """The job that submitted it, if one did."""
        return self.history["parent"][0] if self.history and "parent" in self.history else None

    @property
    def label(self) -> str:
        return f"job {self.id} ({self.spec.step})" if self.spec.step else "a job of an earlier step"

    @property
    def memory(self) -> int:
        """Its limit. What it has grown to counts only as far as its spec still allows."""
        history, spec = self.history or {}, self.spec
        grown = min(history.get("grown_memory", 0), spec.most_memory)
        return int(max(spec.memory, history.get("memory", 0), grown))

    @property
    def time(self) -> float:
        grown = min((self.history or {}).get("grown_time", 0), self.spec.most_time)
        return float(max(self.spec.time, grown))

    @property
    def is_outdated(self) -> bool:
        """Whether the current attempt runs a definition that has since been replaced."""
        return self.history is not None and "outdated" in self.history

    def note(self, **facts: Any) -> None:
        """Add to the history, for the next change of state to record. None removes a fact."""
        merged = {**(self.history or {}), **facts}
        self.history = {name: value for name, value in merged.items() if value is not None} or None


@dataclass(slots=True, eq=False)
class Cancellation:
    """A `Cancel` that waits for workers to say whether they started its jobs."""

    client: Client
    request: int
    deadline: float
    jobs: set[int] = field(default_factory=set)
    count: int = 0


@dataclass(slots=True, eq=False)
class Family:
    """A job that has submitted jobs, and those of them that are unfinished."""

    parent: Job
    children: dict[int, Job] = field(default_factory=dict)
    # The rest is about the parent's attempt under this fence, and the children that it asked for.
    fence: int = 0
    keys: dict[int, bytes] = field(default_factory=dict)
    ids: dict[bytes, int] = field(default_factory=dict)
    awaited: set[int] = field(default_factory=set)
    watchers: tuple[Client, ...] = ()  # The parent's, when they were last passed on.


@dataclass(slots=True, eq=False)
class Graph:
    specs: Mapping[str, Spec] = field(default_factory=dict)
    next_id: int = 1
    jobs: dict[int, Job] = field(default_factory=dict)
    stranded: dict[int, str] = field(default_factory=dict)  # Why no site can run these jobs.
    last_of_format_1: int = 0
    checks: dict[int, int] = field(default_factory=dict)  # The ticket of each check under way.
    tickets: int = 0
    # For each job that was started again for its readers, the last ticket that came before that.
    remade_after: dict[int, int] = field(default_factory=dict)
    reused: dict[Client, int] = field(default_factory=dict)  # By checks, in this turn.
    unchecked: list[tuple[Job, int]] = field(default_factory=list)  # Not yet taken by the caller.
    # Leased jobs that were submitted again, and now have dependencies that are not done.
    overtaken: dict[Job, None] = field(default_factory=dict)
    cancellations: list[Cancellation] = field(default_factory=list)
    families: dict[int, Family] = field(default_factory=dict)  # By the parent's id.
    ended_relatives: list[tuple[Job, str]] = field(default_factory=list)  # With their ends.
    parent_steps: set[str] = field(default_factory=set)  # The steps whose jobs have had children.
