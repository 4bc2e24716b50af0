"""The scripts and commands that are connected, or that may come back."""

from dataclasses import dataclass, field


@dataclass(slots=True, eq=False)
class Client:
    id: str
    connected: bool = False
    observer: bool = False
    values: bool = False
    max_workers: int = 0
    first_job: int = 0  # Jobs with lower ids were there before it came.
    jobs: int = 0  # How many jobs it waits for.
    leases: int = 0  # How many of the jobs that it owns are leased,
    cores: int = 0  # and how many cores those take.
    served: int = 0  # The value of `Queues.served` when it last got a lease.
    # A tuple of itself, shared by all the jobs that only it waits for, to save memory.
    alone: tuple["Client", ...] = ()

    def __post_init__(self) -> None:
        self.alone = (self,)


@dataclass(slots=True, eq=False)
class Clients:
    by_id: dict[str, Client] = field(default_factory=dict)
    batches: dict[str, int] = field(default_factory=dict)  # The last batch accepted from each.
    last_seen: float | None = None  # When a client that is not an observer last came or went.
    observed: bool = False  # Whether an observer has ever connected.
    expected_until: float = 0.0  # Until then, an earlier dispatcher's clients may reconnect.
    leaving: list[Client] = field(default_factory=list)  # Their goodbyes are still unanswered.
    disk_full: str = ""  # The error with which the clients will be halted in this turn.
    found_disk_full: set[int] = field(default_factory=set)  # Jobs, since a client last came.
