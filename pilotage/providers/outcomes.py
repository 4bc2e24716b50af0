"""What a scheduler's replies mean. They are types, so that silence is never read as failure."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Handle:
    """Names one allocation."""

    name: str  # Pilotage's name for it: the run's prefix and a number.
    id: str  # The scheduler's job id.
    cluster: str = ""  # The cluster or schedd that the id belongs to, if the scheduler said.


@dataclass(frozen=True)
class Granted:
    """The scheduler accepted the request. It may still wait in the queue."""

    handle: Handle


@dataclass(frozen=True)
class Busy:
    """A tempfail: nothing was accepted, and the same request may work later."""

    said: str
    limit: bool = False  # The user has as many allocations as the site allows.
    ambiguous: bool = False  # The reply is unrecognised, or a wrong request gets it too.


@dataclass(frozen=True)
class Rejected:
    """A site error: this request will never be met."""

    said: str
    key: str = ""  # The site file's key to look at, such as "slurm.partition".


@dataclass(frozen=True)
class Unknown:
    """There was no usable answer. The call may have taken effect."""

    said: str


@dataclass(frozen=True)
class Waiting:
    said: str  # The scheduler's reason.
    start: str = ""  # When the scheduler expects it to start, in its own words.


@dataclass(frozen=True)
class Running:
    """It holds nodes. An allocation that is winding down, or in an unknown state, counts too."""

    nodes: tuple[str, ...] = ()
    suspended: bool = False


@dataclass(frozen=True)
class Ended:
    reason: Literal[
        "finished", "failed", "walltime", "preempted", "node_failure", "cancelled", "held"
    ]
    said: str
    nodes: tuple[str, ...] = ()
    # The nodes on which its processes are proven dead. The end of an allocation proves nothing
    # by itself: a node that is cut off runs on.
    dead: tuple[str, ...] = ()
    lingers: bool = False  # It stays in the scheduler's queue until it is cancelled.
    key: str = ""  # The site file's key that it outgrew, such as "allocation.disk".


@dataclass
class Partition:
    """Its sizes are those of its smallest node, so that a request for them fits any."""

    name: str
    cores: int
    memory: int
    gpus: int
    nodes: int = 1
    walltime: float | None = None
    state: str = "up"
    default: bool = False
    # The most that any one of its nodes has.
    most_cores: int = 0
    most_memory: int = 0
    most_gpus: int = 0
    job_nodes: tuple[int, int | None] = (1, None)  # The fewest and most nodes of one job.
    shared: bool = True  # A job can get, and pay for, a part of a node.
    names: tuple[str, ...] = ()  # Of its nodes.


Submitted = Granted | Busy | Rejected | Unknown
Status = Waiting | Running | Ended | Rejected
