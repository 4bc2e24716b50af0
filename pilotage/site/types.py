"""What a site file says, as frozen types. Durations are seconds, and sizes are bytes."""

from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace


class Least(Struct, frozen=True):
    """The lower ends of the keys of [allocation] that are ranges. None is for a single value."""

    nodes: int | None = None
    cores: int | None = None
    memory: int | None = None
    gpus: int | None = None
    walltime: float | None = None
    poll: float | None = None


class Allocation(Struct, frozen=True):
    """What one allocation asks for, and how many there may be. None asks for nothing."""

    nodes: int | None = None
    cores: int | None = None
    memory: int | None = None
    gpus: int | None = None
    disk: int | None = None
    walltime: float | None = None
    min: int = 0
    max: int = 1
    idle: float = 60.0
    patience: float = 1800.0
    poll: float = 60.0  # The longest gap between polls.
    least: Least = Least()  # Where a key is a range, the field above holds its upper end.


class Slurm(Struct, frozen=True):
    submit: Literal["sbatch", "salloc", "inside"] = "sbatch"
    use: Literal["commands", "bindings"] | None = None
    immediate: bool = False
    exclusive: bool = False
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    constraint: str | None = None
    reservation: str | None = None
    nodelist: str | None = None
    options: tuple[str, ...] = ()
    # Keys of [allocation] that describe the nodes but produce no flag: some sites reject them.
    omit: tuple[Literal["cores", "memory", "gpus", "disk"], ...] = ()
    # Not a key: the enclosing job, for submit = "inside". A successor may start outside it.
    job: str | None = None
    # Not a key: the variables, such as SBATCH_ACCOUNT, that have set a key, and which key.
    variables: dict[str, str] = {}


class HTCondor(Struct, frozen=True):
    use: Literal["commands", "bindings"] | None = None
    requirements: str | None = None
    submit: dict[str, str] = {}


class Worker(Struct, frozen=True):
    init: str = ""
    python: str | None = None
    launcher: Literal["single", "srun", "mpiexec"] | None = None
    container: str | None = None
    environment: str | None = None
    affinity: bool = False
    shared_filesystem: bool | None = None
    lease: float = 900.0
    startup: float = 600.0  # How long a running allocation may take to bring its first worker.


class Network(Struct, frozen=True):
    addresses: tuple[str, ...] = ()
    ports: tuple[int, int] | None = None  # The first and the last.
    transport: Literal["auto", "tls", "files"] = "auto"


class Dispatcher(Struct, frozen=True):
    """Where a detached run's dispatcher lives. The other keys describe its job on SLURM."""

    batch: bool = False
    partition: str | None = None
    qos: str | None = None
    walltime: float | None = None
    memory: int | None = None
    options: tuple[str, ...] = ()


class Site(Struct, frozen=True):
    name: str = "local"  # Unique among a run's sites.
    source: str = "local"  # The file's absolute path, or the name of a shipped site.
    provider: str = "local"
    allocation: Allocation = Allocation()
    slurm: Slurm = Slurm()
    htcondor: HTCondor = HTCondor()
    worker: Worker = Worker()
    network: Network = Network()
    plugin: dict[str, Any] = {}  # The table named after a provider from another package.
    only_when_named: bool = False  # It takes only the jobs that name it.
    dispatcher: Dispatcher = Dispatcher()


def encode(site: Site) -> str:
    """The site as text, for the wire and the ledger."""
    return msgspec.json.encode(site).decode()


def decode(text: str) -> Site:
    return msgspec.json.decode(text, type=Site)


def without_ranges(site: Site, *keys: str) -> Site:
    """The site with these keys, or else all its sizes, fixed at their upper ends."""
    fixed = dict.fromkeys(keys or ("nodes", "cores", "memory", "gpus", "walltime"))
    least = replace(site.allocation.least, **fixed)
    return replace(site, allocation=replace(site.allocation, least=least))
