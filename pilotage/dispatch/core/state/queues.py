"""The jobs that could run now, grouped by what they need."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pilotage.dispatch.core.state.clients import Client
from pilotage.dispatch.core.state.workers import Worker
from pilotage.ledger.records import Outcome
from pilotage.wire.messages import Spec


class Shape(NamedTuple):
    """What decides where a job can run."""

    step: str
    context: str | None  # None for a command, which runs under any Python.
    cores: int
    memory: int
    gpus: float
    nodes: int
    time: float  # Its own limit, or zero if it checkpoints.
    checkpoints: bool
    at_least: float = 0.0  # The seconds that it seems to need, after a walltime cut it off.
    alone: bool = False  # It is suspected of killing workers, so it gets a whole one.
    avoid: frozenset[str] | None = None  # The nodes where it just failed.
    site: str = ""
    at_once: int = 0


@dataclass(slots=True, eq=False)
class ReadyQueue:
    """One client's runnable jobs of one shape or size class, as a heap of orders, some stale."""

    owner: Client
    shape: Shape  # In a shared queue, that of the job that `queues.first` last gave.
    key: tuple[Any, ...] = ()  # Its owner and shape, or its owner, a size class and "shared".
    since: float = 0.0  # It has not been empty since.
    largest: tuple[int, float] = 0, 0.0  # The most memory and time that its jobs have asked.
    heap: list[int] = field(default_factory=list)
    count: int = 0
    overtaken: int = 0  # Cores that went to later jobs while its first was too wide to start.
    # The same count for each worker that its jobs cannot fill, since one last started there.
    overtaken_on: dict[Worker, int] = field(default_factory=dict)

    @property
    def is_shared(self) -> bool:
        return len(self.key) == 3


@dataclass(slots=True)
class Timing:
    """How long a step's jobs take: a moving average, and a maximum that slowly decays."""

    mean: float
    high: float

    def add(self, seconds: float) -> None:
        self.mean += (seconds - self.mean) / 8
        self.high = seconds if seconds > self.high * 0.98 else self.high * 0.98


class Fault(NamedTuple):
    """A failure that may be the node's. It counts as the job's if no other node can try it."""

    nodes: frozenset[str]  # Where it failed.
    outcome: Outcome
    when: float


@dataclass(slots=True, eq=False)
class Queues:
    ready: dict[tuple[Any, ...], ReadyQueue] = field(default_factory=dict)  # By `key`.
    latest: tuple[Spec | None, ReadyQueue | None] = None, None  # Of the job that was queued last.
    limits: list[float] = field(default_factory=list)  # Nodes' memory sizes and walltimes, sorted.
    delayed: dict[int, float] = field(default_factory=dict)  # When a job that exited 75 may run.
    near: dict[int, str] = field(default_factory=dict)  # The worker that made a job's large input.
    faults: dict[int, Fault] = field(default_factory=dict)  # By job.
    timings: dict[str, Timing] = field(default_factory=dict)  # By step.
    failures: dict[str, Timing] = field(default_factory=dict)  # How long its failures take.
    # How long the first job of a step takes, for runs in which each job is a step of its own.
    first_jobs: Timing = field(default_factory=lambda: Timing(1.0, 1.0))
    running: Counter[str] = field(default_factory=Counter)  # Leases of steps with `at_once`.
    cut_off: dict[str, float] = field(default_factory=dict)  # A step's longest attempt in vain.
    served: int = 0  # Counts the times that a client was given leases, so that clients take turns.
