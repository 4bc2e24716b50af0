"""What the run has learnt about each node. A new dispatcher learns it afresh."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from pilotage.dispatch.core.state.graph import Job
from pilotage.dispatch.core.state.queues import Fault
from pilotage.dispatch.core.state.workers import Worker


@dataclass(slots=True, eq=False)
class Streak:
    """Failures of one step on one node, with no success of that step there in between."""

    node: str
    step: str
    count: int = 0
    last: float = 0.0  # When the latest came.
    quiet: float = 0.0  # How long the node must then run the step without one to be cleared.
    summary: str = ""  # Of the latest.
    announced: bool = False
    workers: set[Worker] = field(default_factory=set)
    held: list[tuple[Job, Fault]] = field(default_factory=list)  # Not yet known to have failed.
    probes: list[Job] = field(default_factory=list)  # Those that were sent to other nodes.


@dataclass(slots=True, eq=False)
class Nodes:
    benched: set[str] = field(default_factory=set)  # They get no more work, and are not asked for.
    # A node and a step whose jobs it gets no more of for now. The step None stands for all.
    paused: set[tuple[str, str | None]] = field(default_factory=set)
    # The nodes on which each step has succeeded. Under None, those on which any has.
    succeeded: defaultdict[str | None, set[str]] = field(default_factory=lambda: defaultdict(set))
    streaks: dict[tuple[str, str], Streak] = field(default_factory=dict)
    undecided: dict[Streak, None] = field(default_factory=dict)  # Those that hold or probe jobs.
    changed: bool = False  # Look at those in this turn, without waiting for a tick.
    # By node, how many steps failed there before any job succeeded.
    first_failures: Counter[str] = field(default_factory=Counter)
    # By step, the longest streak that turned out not to be its node's fault.
    longest: Counter[str | None] = field(default_factory=Counter)
    strikes: Counter[str] = field(default_factory=Counter)  # Its failures that worked elsewhere.
