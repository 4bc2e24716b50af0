"""What queries answer. Times are seconds since 1970, durations seconds, and sizes bytes."""

from typing import Any, Generic, TypedDict, TypeVar

from pilotage.wire.messages import Detail

T = TypeVar("T")


class Page(TypedDict, Generic[T]):
    items: list[T]
    next: int | None


class Counts(TypedDict):
    """A job that is leased and not known to have started counts as waiting."""

    waiting: int
    running: int
    done: int
    failed: int
    cancelled: int


class Step(TypedDict):
    step: str
    jobs: Counts
    # These two describe the run's latest attempts, and are None if none of the step's is done.
    duration: float | None  # The mean.
    rate: float | None  # Jobs done each second, up to the latest attempt's end.


class Site(TypedDict):
    name: str
    site: str  # From `site.encode`.
    active: bool
    trouble: str
    next_try: float | None


class Allocation(TypedDict):
    number: int
    name: str
    site: str
    state: str  # asked, queued, running, closing or ended.
    id: str
    cluster: str
    said: str
    expected: str
    nodes: list[str]
    size: dict[str, Any]  # The fields of `records.Size`, or none.
    asked: float
    started: float | None
    ended: float | None


class Worker(TypedDict):
    id: str
    allocation: str
    node: str
    state: str  # connected, silent or gone.
    said: str
    cores: int
    memory: int
    gpus: int
    python: str
    shared: bool
    transport: str
    address: str
    joined: float
    ended: float | None


class Notice(TypedDict):
    id: int
    time: float
    kind: str
    text: str


class Status(TypedDict):
    jobs: Counts
    allocations: list[Allocation]  # Those that have not ended, up to a page.
    workers: int  # Those that are connected, and their cores.
    cores: int
    last_job: int
    last_attempt: int


class Job(TypedDict):
    id: int
    key: str  # In hex.
    name: str | None
    step: str
    state: str  # One of the keys of `Counts`.
    attempt: int
    worker: str | None  # Of its lease, or else of its last attempt.
    node: str | None
    changed: float
    all_cores: int  # In all its nodes.
    stamp: str | None
    printed: bool  # Whether any attempt has output.
    # From its last attempt, if the job is finished:
    start: float | None
    duration: float | None
    peak: int | None
    cause: str | None
    summary: str | None
    why: str | None  # Why it ran again.
    outputs: list[str]


class Attempt(TypedDict):
    """An attempt that ended. One without a worker records the end of a job that did not run."""

    id: int
    job: int
    name: str | None
    step: str
    attempt: int
    worker: str | None
    node: str | None
    allocation: str | None
    verdict: str
    start: float
    duration: float
    peak: int
    cores: int  # In all its nodes.
    cause: str | None
    summary: str | None
    exit: int | None
    why: str | None  # Why the job ran again.
    traceback: str | None  # Only in `JobDetails`.


class Stream(TypedDict):
    attempt: int
    stream: int
    size: int


class JobDetails(Job):
    command: str | None
    variables: dict[str, str]
    init: str
    container: str
    inputs: list[str]
    cores: int
    memory: int
    gpus: float
    nodes: int
    time: float
    attempts: list[Attempt]  # The latest hundred, oldest first.
    waits_on: list[Job]  # The first few of its dependencies that are not done.
    waits_on_count: int  # Exact for a job with up to 5,000 dependencies.
    streams: list[Stream]  # What it printed.


class Result(TypedDict):
    job: int
    state: str
    attempt: int
    result: str | None  # The packed value or exception, in base64. None until the job ends.
    detail: Detail | None


class Printed(TypedDict):
    attempt: int
    data: str  # In base64, since a piece may end inside a character.
    next: int  # The offset at which to go on.
    size: int  # Of the stream so far.
    state: str | None  # The job's.


class Failure(TypedDict):
    step: str
    state: str  # failed, or cancelled with the cause "dependency".
    cause: str
    summary: str
    message: str  # A line of a command's stderr, with _ for the job's own name.
    count: int
    jobs: list[int]  # The first few.


class Load(TypedDict):
    """Attempts that ran at about the same time."""

    last: int  # The highest of their ids.
    start: float
    end: float
    core_seconds: float


class Usage(TypedDict):
    """One page's attempts of one step. Over pages, `longest` and what follows it are maxima."""

    step: str
    attempts: int
    done: int
    seconds: float  # Of those that are done.
    core_seconds: float  # Of all.
    lost_core_seconds: float  # Of those that are not done.
    longest: float  # Of those that are done.
    peak: int  # Of those that are done.
    too_short: float  # The longest time limit that stopped a job which is still not done,
    too_small: int  # and the largest memory limit.
    busy: float  # The cores that an attempt kept busy on average, or 0 if none was measured.
    cores: int  # This and the rest are what was asked for.
    memory: int
    time: float
