"""Everything that clients, workers and the dispatcher say to each other.

A connection delivers in order, and opens with a hello that `Welcome` answers. Whatever may have
been lost with a connection is said again on the next, so every message is safe to repeat.
Messages about jobs are batches held as parallel columns, which keeps the cost per job low.

Each lease of a job has a number, its `fence`: a report under any other number changes nothing.
The `attempt` that users see rises with it, except over leases that came back unstarted.
"""

from typing import Any, Final, NamedTuple, Optional, TypedDict, Union

PROTOCOL: Final = 2

# How an attempt ended, in the worker's words. `core.graph.verdicts` says what follows.
DONE: Final = "done"
FAILED: Final = "failed"  # It raised, exited non-zero, crashed, or passed its own `time`.
OUT_OF_MEMORY: Final = "out-of-memory"  # It passed its own `memory`.
TEMPFAIL: Final = "tempfail"  # It exited 75.
NODE_FAULT: Final = "node-fault"  # Setup failed, exit 126 or 127, a missing or full directory.
SUSPECT: Final = "suspect"  # Killed for memory while within its own, or its worker died.
INTERRUPTED: Final = "interrupted"  # The allocation's signal, a lapsed lease, `Kill` or `Stop`.
WALLTIME: Final = "walltime"  # Interrupted because the allocation's time was up.
INCOMPATIBLE: Final = "incompatible"  # The node's Python cannot load the submitter's functions.
UNSTARTED: Final = "unstarted"  # The worker never started it, and never will.

# How a job ends for a client: DONE, FAILED or one of these.
CANCELLED: Final = "cancelled"  # By a user, or with the cause "dependency".
STRANDED: Final = "stranded"  # A site error for this job alone. It stays queued in the ledger.
DROPPED: Final = "dropped"  # In the ledger only: its pipeline or script no longer has it.
NOT_CANCELLED: Final = "not-cancelled"  # Answers `CancelChildren` for a child that has started.

GROUP: Final = ""
"""The step of a job that runs nothing, and only stands for the jobs in its `reads`."""
REMADE: Final = "a job that has to run reads its temporary files"
REPEATED: Final = "it may have written a file in an output that several jobs declare"


class Orders(TypedDict, total=False):
    """What a node needs to give an attempt a clean start. Times are nanoseconds since 1970."""

    planned: bool  # It is a pipeline's job.
    basis: str  # Changes with the jobs that it depends on.
    earlier: list[list[Any]]  # Files in its outputs that jobs wrote: [path, origin, state, own].
    unreported: list[list[Any]]  # When each killed attempt ran: [start, end, is the end known].
    noticed: int  # When the last of those was known to be dead.
    resume: list[int]  # When the first attempt that it may carry on from was leased, and the last.
    again: bool  # Old outputs may have been set aside for it.
    final: bool  # An input changed under its last attempt, and that is not to count twice.


class Observed(TypedDict):
    """What an attempt read and wrote. `traces.states` says what a state and an origin are."""

    inputs: dict[str, Any]
    outputs: list[list[Any]]  # [path, pattern, origin, state]
    cleared: list[str]  # The files of `Orders.earlier` that are no longer as a job left them.
    doubtful: list[list[Any]]  # [path, time] of files that may be half written, or a person's.
    changed: list[list[Any]]  # [path, time] of the files that changed in its shared outputs.
    killed: list[list[Any]]  # The same, for the attempts before it that never reported.
    notes: list[str]  # For the user.
    contents: str  # A digest of all the outputs' bytes, if they may have to be made again.


def nothing_observed() -> Observed:
    return Observed(
        inputs={}, outputs=[], cleared=[], doubtful=[], changed=[], killed=[], notes=[], contents=""
    )


class Extra(TypedDict, total=False):
    """What only some jobs have. Most carry None in its place."""

    name: str  # Shown to people: a pipeline's item, or the user's `key=`.
    needs: list[str]  # Hex keys of the jobs whose results it takes, in the payload's order.
    after: list[str]  # The jobs that it comes after. Any change in their work counts for it.
    uses: list[str]  # The same, where only their results and declared files count.
    reads: list[str]  # The jobs that write its inputs, which count as files.
    consumes: list[str]  # Those of them whose files may be gone on purpose, and are then remade.
    waits: list[str]  # The jobs that only have to end first, however they end.
    blobs: list[str]  # Digests that the payload refers to.
    inputs: list[str]  # Files, directories or globs, from the context's directory.
    scripts: list[str]  # Inputs that need not exist: the programs that its command names.
    ignored: str  # A blob of patterns that its inputs' globs and folders leave out.
    behind: bool  # It writes where a glob of an earlier call reads. True if that call is over then.
    later: str  # A blob of such files under its globs, by calls to come. See `client.submit.later`.
    folders: list[str]  # Where it may read files that it does not declare.
    arrays: list[str]  # Which of the bash arrays `inputs` and `outputs` its command uses.
    outputs: list[str]
    shared: list[str]  # The outputs that other jobs write into as well. They are never cleared.
    inherits: list[str]  # Those that an earlier job writes first.
    replaced: list[str]  # Those that a later job changes.
    temporary: bool  # Its outputs are removed once their readers are done.
    makes_folders: bool  # Its command would fail if its outputs' folders were made for it.
    stamp: str  # Of its recipe, where the key does not cover that. Another stamp means a rerun.
    parts: dict[str, str]  # Like `Spec.parts`, for the arguments.
    # These are orders for one submission, and are not recorded:
    again: str  # Run it, whatever its trace says, for this reason.
    accept: bool  # Take its outputs on disk as done.
    stays: bool  # If it has failed and is unchanged, do not try it again.
    was: str  # The key that it had until now.
    # The dispatcher adds these to a lease:
    orders: "Orders"
    why: str  # Why it runs again. This stays with the dispatcher.
    memory: int  # Replaces the spec's, after a doubling.
    time: float  # The same.
    gpus: int  # Replaces the spec's share, once the job has failed beside others on its GPU.
    slots: int  # Start it only while fewer than this many jobs run on the worker.
    nodes: list[str]  # The nodes of a multi-node job, this worker's first.
    environment: dict[str, str]  # For a node that shares no files: the variables that it names.


class Detail(TypedDict, total=False):
    """What only some outcomes have. The dispatcher reads this, and never a result."""

    # For failures: exception, exit, signal, time, memory, outputs, inputs, pickle, setup,
    # directory, storage (no room for its result), workers (it took down three), dependency.
    cause: str
    summary: str  # One line, without the job's id or node, so that equal causes compare equal.
    traceback: str
    exit: int
    node: str  # Where it failed.
    cpu: float  # The CPU seconds of its processes, unless it was over in moments.
    blobs: list[str]  # Digests that the result refers to.
    outputs: list[str]  # The files that its `outputs` matched.
    observed: Observed  # It goes into the traces, and is not stored here.
    why: str  # Why the job ran again.
    varies: bool  # It was made again for its freed result, and gave another one.
    files: list[list[Any]]  # Unshared outputs, uploaded before the result: [path, digest, mode].


# --- Both clients and workers


class Welcome(NamedTuple):
    """Accepts a hello. For a worker it also acknowledges the hello, as a heartbeat."""

    epoch: int


class Heartbeat(NamedTuple):
    """Sent by a peer, and echoed by a dispatcher that still has the hold."""

    sent: float  # By the peer's own monotonic clock.


class Context(NamedTuple):
    """Where one client's jobs run. Sent on a connection before any spec that names it."""

    id: str  # A digest of the other fields.
    directory: str
    environment: dict[str, str]
    path: list[str] = []  # The submitter's sys.path.
    home: str = ""  # The folder of the user's script, whose modules travel with calls.
    python: str = ""  # The submitter's version, such as "3.11.7".
    setup: bytes = b""  # A packed function, or nothing.
    blobs: list[str] = []
    argv: list[str] = []
    log_levels: dict[str, int] = {}  # By logger. "" is the root, and "*" is `logging.disable`.
    log_formats: dict[str, str] = {}  # For the loggers that have a handler; "" is the default.
    overrides: dict[str, str] = {}  # Variables that come before all others, on every node.


class Spec(NamedTuple):
    """What many jobs have in common. Sent on a connection before any job that names it.

    A call's payload is its packed `(args, kwargs)`. A command's payload is JSON:
    `{"command": str, "variables": {str: str}}`.
    """

    id: str  # A digest of the other fields.
    context: str
    step: str  # A pipeline's step, or a function's name.
    shell: bool = False
    function: bytes = b""
    blobs: list[str] = []
    capture: bool = False  # A command's result is a packed CompletedProcess, not empty.
    priority: int = 0
    cores: int = 1
    memory: int = 0  # Bytes. Zero, here and for `time`, is no limit.
    gpus: float = 0  # A whole number, or a share of one.
    nodes: int = 1
    time: float = 0.0
    retries: int = 0
    reentrant: bool = False
    checkpoints: bool = False
    named: list[str] = []  # The environment variables that its function's code names.
    modules: dict[str, list[str]] = {}  # The names of the user's modules, by the blob of each.
    parts: dict[str, str] = {}  # Short digests of what its keys cover, for `why`.
    most_memory: int = 0  # If set, a job that passes its limit gets twice as much, up to this.
    most_time: float = 0.0
    keep: bool = True  # Otherwise a large result is removed once nothing can ask for it.
    site: str = ""  # The only site that may run it.
    at_once: int = 0  # The most jobs of its step that run together.

    @property
    def planned(self) -> bool:
        """Whether it is a step of a pipeline. A script's commands all capture their output."""
        return self.shell and not self.capture


class Progress(NamedTuple):
    """A packed value from `pilotage.report`, passed on to the job's clients and not stored."""

    job: int
    fence: int
    value: bytes


# --- Worker to dispatcher


class WorkerHello(NamedTuple):
    """Sent once older connections are closed, so a lease that it does not list never arrived."""

    protocol: int
    worker: str  # Fresh at every start, and safe as a file name.
    link: int  # Counts this worker's connections, which reveals a delayed hello.
    allocation: str  # Its name, or "" for a worker added by hand.
    node: str  # As the scheduler spells it.
    cores: int
    memory: int
    gpus: int
    lease: float
    time_left: Optional[float]  # Until the worker interrupts its jobs ahead of the walltime.
    python: str
    shared: bool  # Whether it sees the run directory.
    transport: str  # "tls" or "files".
    address: str  # The one that answered.
    jobs: list[int]  # Its leases: queued, running, or finished and not acknowledged.
    fences: list[int]


class Running(NamedTuple):
    """These attempts have started. One that ends within moments may never be announced."""

    jobs: list[int]
    fences: list[int]


class Results(NamedTuple):
    """Attempts that are over, with all their processes. Kept and repeated until acknowledged."""

    jobs: list[int]
    fences: list[int]
    verdicts: list[str]
    starts: list[int]  # Microseconds since 1970 by the node's clock, for display only.
    durations: list[int]  # Microseconds.
    peaks: list[int]  # Bytes of memory, or 0 if unmeasured.
    results: list[bytes]  # The packed value or exception, or nothing.
    details: list[Optional[Detail]]


class Output(NamedTuple):
    """Part of what an attempt printed, sent before its result. The offset reveals repeats."""

    job: int
    attempt: int
    stream: int  # 1 or 2.
    offset: int
    data: bytes


class Obituary(NamedTuple):
    """A later worker passes on the guard's report that an earlier one and its jobs are dead."""

    worker: str
    suspects: Optional[list[int]]  # The jobs running when it crashed. None: any of its leases.


class Goodbye(NamedTuple):
    """None of the worker's attempts is alive, and it will start no more."""

    reason: str


class Stage(NamedTuple):
    """Asks which files a leased job needs on a node that shares none."""

    job: int
    fence: int


class Fetch(NamedTuple):
    """Asks for one chunk of a blob, or of a file in a manifest."""

    digest: str
    offset: int


class Upload(NamedTuple):
    """One chunk of a blob. All of a result's blobs are stored before the result is sent."""

    digest: str
    offset: int
    size: int
    data: bytes


class SubmitChildren(NamedTuple):
    """Jobs that a running job submits, new or known by key. Their specs come first."""

    job: int
    fence: int
    keys: list[bytes]
    specs: list[str]
    payloads: list[bytes]
    extras: list[Optional[Extra]]


class AwaitChildren(NamedTuple):
    """A job lends its share of the worker until these children of its have all ended."""

    job: int
    fence: int
    keys: list[bytes]


class CancelChildren(NamedTuple):
    """Cancels those that have not started. `ChildrenEnded` answers for each."""

    job: int
    fence: int
    keys: list[bytes]


# --- Dispatcher to worker


class ChildrenEnded(NamedTuple):
    """For the job that submitted them. A child may be named more than once."""

    job: int
    fence: int
    keys: list[bytes]
    states: list[str]  # DONE, FAILED, CANCELLED or NOT_CANCELLED.
    results: list[bytes]
    details: list[Optional[Detail]]


class Needs(NamedTuple):
    """The packed results of a job's `needs`, in order, in as many parts as they take.

    The job's lease follows.
    """

    job: int
    fence: int
    results: list[bytes]
    blobs: list[str]


class Lease(NamedTuple):
    """Jobs to start in this order, each as soon as its cores, memory and GPUs are free."""

    jobs: list[int]
    fences: list[int]
    attempts: list[int]
    specs: list[str]
    payloads: list[bytes]
    extras: list[Optional[Extra]]


class Recall(NamedTuple):
    """Asks for leases back. Each is answered by an UNSTARTED result, or else by `Running`."""

    jobs: list[int]
    fences: list[int]


class Kill(NamedTuple):
    """End these attempts now, and report them as INTERRUPTED or UNSTARTED."""

    jobs: list[int]
    fences: list[int]


class Interrupt(NamedTuple):
    """Like `Kill`, but a job may first clean up. Its result is its last progress."""

    jobs: list[int]
    fences: list[int]


class Acknowledge(NamedTuple):
    """These results are committed, or are stale. Either way the worker may forget them."""

    jobs: list[int]
    fences: list[int]


class Stop(NamedTuple):
    """End every attempt, report them, say goodbye and exit. May come in place of `Welcome`."""

    reason: str


class Manifest(NamedTuple):
    """Answers `Stage`."""

    job: int
    fence: int
    files: list[list[Any]]  # The job's inputs: [path, digest, size, mode].
    modules: list[list[Any]]  # The same for the modules beside the user's script.
    error: str


class Chunk(NamedTuple):
    """Answers `Fetch`."""

    digest: str
    offset: int
    size: int  # Of the whole, or -1 if there is no such blob.
    data: bytes


class Uploaded(NamedTuple):
    """Answers `Upload` with how much is held. At the blob's size, it is safely on disk."""

    digest: str
    offset: int


# --- Client to dispatcher


class ClientHello(NamedTuple):
    """A dispatcher that is closing hangs up on this, and the client starts the next one."""

    protocol: int
    client: str  # Fresh for each executor or command, and kept across its reconnections.
    sites: list[str] = []  # From `site.encode`. They replace the run's; none keeps them.
    max_workers: int = 0  # Zero is no limit.
    observer: bool = False  # Only asks and cancels: its coming and going change nothing.
    values: bool = True  # Whether `Finished` carries the results of jobs that are done.
    echo: bool = False  # Whether it is sent the `Output` of the jobs that it waits for.


class Submit(NamedTuple):
    """New jobs, or known ones by key. Dependencies come earlier, here or in a previous batch."""

    batch: int  # Rises from 1 for each client. A repeated batch only joins its jobs.
    keys: list[bytes]  # 16 bytes each.
    specs: list[str]
    payloads: list[bytes]
    extras: list[Optional[Extra]]
    retry: bool = True  # Whether known jobs that failed or were cancelled get a new attempt.


class Join(NamedTuple):
    """After a reconnection: the accepted jobs whose ends the client still waits for."""

    jobs: list[int]


class Resume(NamedTuple):
    """Join every unfinished job of the run."""

    failed: bool  # Also run the failed jobs again, and what depended on them.
    again: list[int] = []  # And these, however they ended.


class Plan(NamedTuple):
    """Asks the dispatcher to see a pipeline, or a script's recorded jobs, through to the end."""

    pipeline: str  # From `pipeline.source.as_fact`, or empty.
    request: str  # From `planner.request`.
    signature: str  # Equal for requests that ask for the same work.
    final: str  # The command of `finally`.
    retry: bool  # Whether jobs that had failed before the command began get a new attempt.
    detach: bool  # The client will not stay to watch.
    age: float  # How many seconds ago the command began.
    misfit: str = ""  # A job fits no site, so the plan is only recorded, for a later `resubmit`.


class Outlook(NamedTuple):
    """From the planner, for the commands that watch."""

    expected: int
    done: int
    running: int
    failed: int
    cancelled: int


class PlanEnded(NamedTuple):
    """From the planner or the dispatcher, for the commands that watch."""

    exit_code: int
    text: str
    halted: bool = False  # It was stopped, with work left that could still run.


class Cancel(NamedTuple):
    """Cancels the listed jobs, a step's jobs, or all the run's."""

    request: int
    jobs: list[int] = []
    step: Optional[str] = None
    everything: bool = False
    # With `force`, running attempts are killed. Without, only unstarted jobs are cancelled, and
    # one that another client waits for is cancelled for this client alone.
    force: bool = False
    # The jobs, finished ones too, leave the run's counts. The answer counts those still running.
    drop: bool = False
    stop: bool = False  # With `force`: let attempts clean up, and never run these jobs again.


class Remember(NamedTuple):
    """Stores a fact about the run, such as its pipeline or the git commit of its code."""

    name: str
    value: str


class Query(NamedTuple):
    """Runs one of `ledger.queries` in the holder."""

    request: int
    name: str
    arguments: dict[str, Any]


class Leave(NamedTuple):
    """The client's goodbye. Its unfinished jobs stop, and stay queued in the ledger."""

    dismiss: bool = False  # End the dispatcher too, even one that was started to stay.
    exit_code: int = 0  # Of a command that watched a plan, and was interrupted.


# --- Dispatcher to client


class Accepted(NamedTuple):
    """A batch is committed. `jobs` has the id for each of its keys."""

    batch: int
    jobs: list[int]
    reused: int  # How many were done already.


class Resumed(NamedTuple):
    """Answers `Resume` with the number of jobs for which a `Finished` will come."""

    total: int


class Reused(NamedTuple):
    """This many of the client's jobs have turned out, when checked, not to need running."""

    jobs_reused: int


class Started(NamedTuple):
    jobs: list[int]


class Finished(NamedTuple):
    """Jobs that ended, after their `Accepted`. A job may be named more than once."""

    jobs: list[int]
    states: list[str]  # DONE, FAILED, CANCELLED or STRANDED.
    attempts: list[int]
    results: list[bytes]
    details: list[Optional[Detail]]


class Cancelled(NamedTuple):
    """Answers `Cancel` within seconds, after a `Finished` for each job that it could end."""

    request: int
    total: int  # With `force`, this includes attempts that are still being killed.


class Answer(NamedTuple):
    request: int
    value: Any
    error: str = ""


class Notice(NamedTuple):
    """Something that the user should hear now: a tempfail, a benched node."""

    text: str


class Halt(NamedTuple):
    """None of the client's unfinished jobs can run. They stay queued in the ledger."""

    exit_code: int  # 75 or 78.
    text: str


class Left(NamedTuple):
    """Answers `Leave`: for the last client, once the allocations and the hold are given back."""

    last: bool
    warning: str = ""  # Names allocations that could not be given back.


# fmt: off
Message = Union[
    Welcome, Heartbeat, Context, Spec, Progress,
    WorkerHello, Running, Results, Output, Obituary, Goodbye, Stage, Fetch, Upload,
    Needs, Lease, Recall, Kill, Acknowledge, Stop, Manifest, Chunk, Uploaded,
    SubmitChildren, AwaitChildren, CancelChildren, ChildrenEnded, Interrupt,
    ClientHello, Submit, Join, Resume, Cancel, Remember, Query, Leave,
    Plan, Outlook, PlanEnded, Reused,
    Accepted, Resumed, Started, Finished, Cancelled, Answer, Notice, Halt, Left,
]
# fmt: on


def heartbeat_interval(lease: float) -> float:
    """Often enough that a worker can lose three, move to another address, and keep its lease."""
    return min(10.0, lease / 10)
