"""A worker's half of the protocol, without clocks, sockets or processes.

The rules:
- A job starts only before the deadline. Just ahead of it, every job is killed or given back.
- A lease is remembered until its result is acknowledged, and its number for long after, so that a
  repeated message starts nothing.
- Whatever a connection may have lost is said again after the next `Welcome`.
- `Goodbye` is said once no attempt is alive.

The caller feeds in `connected`, `disconnected`, `receive`, `observe` and `tick`. It runs what
`start` and `follow` return, and tells of those jobs through `announce`, `output`, `finish` and
`give_back`. After each turn it acts on `disturbed`, tells the guard `guard_deadline`, sends
`drain()`, and closes the connection if `hang_up` is set.
"""

from collections.abc import Iterator
from typing import Any, Optional

from pilotage.wire import messages as m
from pilotage.worker.agent.children import Children
from pilotage.worker.agent.slots import Job, Key, Outcome, Slot, Slots
from pilotage.worker.deadline import FREEZE, KILL, RUN, Deadline

SPECS_KEPT = 2048
CONTEXTS_KEPT = 256
_SETTLED_KEPT = 20_000
_UNANSWERED = 3
_RESULTS_BYTES = 2**20  # Small frames let heartbeats pass between them.
_TINY = 0.005  # Seconds. Reporting such a job costs about as much as running it.
_GATHER = 0.04  # Seconds to gather short jobs' results into one message and one commit.
_UNSTARTED = Outcome(m.UNSTARTED)
_NO_SPEC, _NO_CONTEXT = m.Spec("", "", ""), m.Context("", "", {})


class Leases:
    def __init__(
        self,
        hello: m.WorkerHello,
        now: float,
        idle: float,
        obituaries: tuple[m.Obituary, ...] = (),
        staging: bool = False,
    ) -> None:
        """With `staging`, a new job waits in `arrived` until it is passed to `ready`."""
        self.hello = hello
        self.obituaries = obituaries
        self.slots = Slots(hello.cores, hello.memory, hello.gpus)
        self.held: dict[Key, Job] = {}
        self.live: dict[Key, Job] = {}  # Handed to a process, and not known to be over.
        self.disturbed: list[Job] = []  # Live jobs that were recalled, or that must be killed.
        self.child_ends: list[tuple[Job, list[tuple[Any, ...]]]] = []  # To pass on to parents.
        self.arrived: list[Job] = []
        self.forgotten: list[Key] = []  # Filled only with `staging`.
        self.epoch = 0
        self.welcomed = False
        self.hang_up = ""  # Why the connection should be closed.
        self.leaving = ""  # Why no more jobs will start.
        self.stopped = False  # Whether the dispatcher sent `Stop`.
        self.deadline = Deadline(float("-inf"), now)
        self._state = KILL
        self._margin = min(1.0, hello.lease / 20)
        self._interval = m.heartbeat_interval(hello.lease)
        self._ends = None if hello.time_left is None else now + hello.time_left
        self._idle = idle
        self._staging = staging
        self._linked = False
        self._hello_sent = self._beat_due = self._needed = now
        self._unanswered = 0
        self._holder_seen: Optional[tuple[tuple[int, int], float]] = None
        self._specs: dict[str, m.Spec] = {}
        self._contexts: dict[str, m.Context] = {}
        self._needs: dict[Key, m.Needs] = {}
        self._outputs: dict[Key, list[m.Output]] = {}
        self._settled: set[Key] = set()
        self._settled_before: set[Key] = set()
        self._outbox: list[m.Message] = []
        self._started: list[Job] = []
        self._parents: dict[Key, Children] = {}  # Of live jobs that have something to say.
        self._over: list[Job] = []

    # --- The connection

    def connected(self, now: float, transport: str = "tls", address: str = "") -> m.WorkerHello:
        """The hello for a connection that has just opened."""
        self.disconnected()
        self._check(now)
        self.hang_up = ""
        self._linked = True
        self._hello_sent, self._beat_due, self._unanswered = now, now + self._interval, 1
        self.hello = self.hello._replace(
            link=self.hello.link + 1,
            time_left=self.time_left(now),
            transport=transport,
            address=address,
        )
        return self.hello._replace(
            jobs=[job for job, _ in self.held], fences=[fence for _, fence in self.held]
        )

    def disconnected(self) -> None:
        self._linked = self.welcomed = False
        self.hang_up = ""
        self._needs.clear()
        self.drain()

    def receive(self, message: m.Message, now: float) -> None:
        self._check(now)
        if self.hang_up or not self._linked:
            return
        if isinstance(message, m.Stop):
            self.stopped = True
            self.leave(message.reason or "stopped")
            self.kill_all()
        elif isinstance(message, m.Welcome):
            self._welcome(message.epoch, now)
        elif not self.welcomed:
            return
        elif isinstance(message, m.Lease):
            self._lease(message)
        elif isinstance(message, m.Acknowledge):
            self._acknowledge(message)
        elif isinstance(message, m.Heartbeat):
            if self._hello_sent <= message.sent <= now:
                self._unanswered = 0
                self._renew(message.sent + self.hello.lease, now)
        elif isinstance(message, m.Spec):
            _define(self._specs, message, SPECS_KEPT)
        elif isinstance(message, m.Context):
            _define(self._contexts, message, CONTEXTS_KEPT)
        elif isinstance(message, m.Needs):
            key = message.job, message.fence
            needs = self._needs.setdefault(key, m.Needs(*key, [], []))
            needs.results.extend(message.results)
            needs.blobs.extend(message.blobs)
        elif isinstance(message, (m.Recall, m.Kill, m.Interrupt)):
            kill_verdict = "" if isinstance(message, m.Recall) else m.INTERRUPTED
            keys = list(zip(message.jobs, message.fences))
            self.withdraw(keys, kill_verdict, gently=isinstance(message, m.Interrupt))
        elif isinstance(message, m.ChildrenEnded):
            job = self.live.get((message.job, message.fence))
            if job and job.children and (rows := job.children.ended(message)):
                self.child_ends.append((job, rows))

    def _welcome(self, epoch: int, now: float) -> None:
        if epoch < self.epoch:
            self.hang_up = f"it has epoch {epoch}, and {self.epoch} has been seen"
            return
        if self.welcomed:
            return
        self.epoch, self.welcomed, self._unanswered, self._holder_seen = epoch, True, 0, None
        if self._state == FREEZE:
            # Our leases may have gone to others. Kills follow the welcome, so wait for an echo.
            self._beat_due = now
        else:
            self._renew(self._hello_sent + self.hello.lease, now)
        self._outbox = [*self.obituaries]
        self._outbox += (output for outputs in self._outputs.values() for output in outputs)
        self._started = [job for job in self.held.values() if job.announced and not job.outcome]
        self._over = [job for job in self.held.values() if job.outcome and not job.withheld]
        for job in self.live.values():
            if job.children:
                job.children.say_again()
                self.has_news(job)

    def patience(self) -> float:
        """How long results may wait for more. Only short jobs' do, while work is queued."""
        over = self._over
        urgent = self._outbox or self._started or self._parents
        if not 0 < 2 * len(over) < len(self.slots.queue) or urgent:
            return 0.0
        done = [j.outcome.duration for j in over if j.outcome and j.outcome.verdict == m.DONE]
        if len(done) < len(over):
            return 0.0
        mean = sum(done) / len(done) / 1e6
        if mean < _GATHER and "observed" in ((over[0].outcome or _UNSTARTED).detail or ()):
            return _GATHER  # A commit with traces writes to several more tables.
        # What depends on a longer job is held up by no more than that job's own length.
        return _GATHER if mean < _TINY else mean if mean < _GATHER else 0.0

    def drain(self) -> list[m.Message]:
        """What to send now. Heartbeats among it should overtake everything that is queued."""
        messages, started, over = self._outbox, self._started, self._over
        self._outbox, self._started, self._over = [], [], []
        parents, self._parents = self._parents, {}
        if not self.welcomed:
            return []
        for children in parents.values():
            messages += children.drain()
        if started:
            messages.append(m.Running(*map(list, zip(*(job.key for job in started)))))
        if over:
            messages += results([(*job.key, *job.outcome) for job in over if job.outcome])
        return messages

    # --- Time

    def tick(self, now: float) -> float:
        """Act on the time, and return when to be called again at the latest."""
        self._check(now)
        if self._linked and now >= self._beat_due and not self.hang_up:
            if self._unanswered >= _UNANSWERED:
                self.hang_up = f"{_UNANSWERED} heartbeats went unanswered"
            elif self.welcomed:
                self._outbox.append(m.Heartbeat(now))
            self._unanswered += 1
            self._beat_due = now + self._interval
        # Without a dispatcher, a job that waits for its children would wait for ever.
        if self.welcomed or not self.epoch or not all(job.waits for job in self.live.values()):
            self._needed = now
        elif not self.leaving:
            unstored = any(not (job.spooled and self.hello.shared) for job in self.held.values())
            if now - self._needed >= max(self._idle, self.hello.lease if unstored else 0):
                self.leave("no dispatcher")
                self.kill_all()
        due = self.deadline.next_check(now, self._margin)
        return min(due, self._beat_due) if self._linked else due

    def time_left(self, now: float) -> Optional[float]:
        """Schedulers do not count a suspension against the walltime."""
        return None if self._ends is None else max(0.0, self._ends + self.deadline.slept - now)

    def guard_deadline(self, now: float) -> float:
        """The deadline for the guard. While no job can run, it only serves to catch a hang."""
        if self._state == KILL and not self.live:
            return max(self.deadline.at, now + self.hello.lease)
        return self.deadline.at

    def observe(self, holder: Optional[tuple[int, int, float]], began: float, now: float) -> None:
        """Renew the lease if the run has no holder, or if the holder's counter has stood still.

        `holder` is its epoch, counter and period, or None if the hold is released.
        """
        self._check(now)
        if holder is not None:
            if self._holder_seen is None or self._holder_seen[0] != holder[:2]:
                self._holder_seen = holder[:2], now
            if began - self._holder_seen[1] < holder[2]:
                return
        # A deadline that has passed stays passed: the jobs may have been leased again since.
        if self._state == RUN and not self.welcomed:
            self._renew(began + self.hello.lease / 2, now)

    def _renew(self, at: float, now: float) -> None:
        self.deadline.renew(max(at, self.deadline.at))
        self._check(now)

    def _check(self, now: float) -> None:
        before, state = self._state, self.deadline.check(now, self._margin)
        if state == before or (before == KILL and state == FREEZE):
            return
        self._state = state
        if state == FREEZE and self._linked:
            self.hang_up = "this node was suspended"
        elif state == KILL:
            self.kill_all()

    # --- Leases

    def _lease(self, lease: m.Lease) -> None:
        held, settled, before = self.held, self._settled, self._settled_before
        accept = (self.arrived if self._staging else self.slots.queue).append
        # A lease that comes after the deadline may be older than its replacement.
        refuse = bool(self.leaving) or self._state == KILL
        spec, context = _NO_SPEC, _NO_CONTEXT
        for key, attempt, name, payload, extra in zip(zip(lease.jobs, lease.fences), *lease[2:]):
            needs = self._needs.pop(key, None) if self._needs else None
            if key in held or key in settled or key in before:
                continue
            if name != spec.id:
                spec = self._specs.get(name, _NO_SPEC)
                context = self._contexts.get(spec.context, _NO_CONTEXT)
            held[key] = job = Job(key, attempt, spec, context, payload, extra)
            if needs:
                job.needs = needs
            if context is _NO_CONTEXT:
                self.hang_up = "a lease came without its definitions"
            if refuse or context is _NO_CONTEXT:
                self.finish(job, _UNSTARTED)
            else:
                accept(job)

    def _acknowledge(self, message: m.Acknowledge) -> None:
        held = self.held
        keys = [key for key in zip(*message) if key in held and held[key].outcome]
        for key in keys:
            held.pop(key, None)
        if self._outputs:
            for key in keys:
                self._outputs.pop(key, None)
        if self._staging:
            self.forgotten += keys
        if len(self._settled) > _SETTLED_KEPT:
            self._settled_before, self._settled = self._settled, set()
        self._settled.update(keys)

    def withdraw(self, keys: list[Key], kill_verdict: str, gently: bool = False) -> None:
        """Give back unstarted leases. With a `kill_verdict`, also kill the started ones."""
        for key in keys:
            if key in self._settled or key in self._settled_before:
                continue
            job = self.held.setdefault(key, Job(key, 0, _NO_SPEC, _NO_CONTEXT, b"", None))
            if key in self.live:
                job.recalled = True
                job.kill_verdict = job.kill_verdict or kill_verdict
                job.gently = gently if kill_verdict else job.gently
                self.disturbed.append(job)
            elif job.outcome is None:
                self.finish(job, _UNSTARTED)
        queue = self.slots.queue
        waiting = [job for job in queue if job.outcome is None]
        queue.clear()
        queue.extend(waiting)

    def kill_all(self, verdict: str = m.INTERRUPTED) -> None:
        self.withdraw([key for key, job in self.held.items() if not job.outcome], verdict)

    def leave(self, reason: str) -> None:
        """Start nothing more, and give back what has not started."""
        self.leaving = self.leaving or reason
        self.withdraw([key for key, job in self.held.items() if not job.outcome], kill_verdict="")

    def goodbye(self) -> Optional[m.Goodbye]:
        return m.Goodbye(self.leaving) if self.leaving and not self.live else None

    # --- Jobs

    def ready(self, job: Job) -> None:
        if job.outcome is None:
            self.slots.queue.append(job)

    def start(self, now: float) -> Optional[tuple[Slot, list[Job]]]:
        """A slot and its jobs, if any may start. Release the slot when the last has ended."""
        self._check(now)
        taken = self.slots.take() if self._state == RUN else None
        if taken:
            self.live.update({job.key: job for job in taken[1]})
        return taken

    def follow(self, job: Job, slot: Slot, now: float) -> list[Job]:
        """More jobs to queue behind the last one in a slot, so that the slot does not idle."""
        self._check(now)
        jobs = self.slots.follow(job, slot) if self._state == RUN else []
        self.live.update({each.key: each for each in jobs})
        return jobs

    def give_back(self, jobs: list[Job]) -> None:
        """Take back jobs that were handed to a process and did not start."""
        for job in reversed(jobs):
            if job.recalled:
                self.finish(job, _UNSTARTED)
            else:
                del self.live[job.key]
                self.slots.queue.appendleft(job)

    def announce(self, job: Job) -> None:
        if not job.announced:
            job.announced = True
            self._started.append(job)

    def output(self, job: Job, output: m.Output) -> None:
        self._outputs.setdefault(job.key, []).append(output)
        self._outbox.append(output)

    def progress(self, job: Job, value: bytes) -> None:
        job.progress = value
        self._outbox.append(m.Progress(*job.key, value))

    def children_of(self, job: Job) -> Children:
        """Call `has_news` after each change to it."""
        job.children = job.children or Children(job.key, job.spec)
        return job.children

    def has_news(self, job: Job) -> None:
        self._parents[job.key] = self.children_of(job)

    def finish(self, job: Job, outcome: Outcome) -> None:
        """The attempt and all its processes are over. Call again once it is no longer withheld."""
        self.live.pop(job.key, None)
        if outcome.detail and outcome.verdict != m.DONE:
            outcome.detail["node"] = self.hello.node
        job.outcome, job.payload = outcome, b""
        if not job.withheld:
            self._over.append(job)

    def unspooled(self) -> tuple[list[m.Output], list[Job]]:
        """The finished jobs that are not in the spool yet, and what they printed."""
        jobs = [job for job in self.held.values() if job.outcome and not job.spooled]
        return [output for job in jobs for output in self._outputs.get(job.key, ())], jobs


def _define(known: dict[str, Any], definition: Any, limit: int) -> None:
    # The first copy is kept, since jobs are batched by the identity of their spec.
    known[definition.id] = known.pop(definition.id, definition)
    if len(known) > limit:
        del known[next(iter(known))]


def results(rows: list[tuple[Any, ...]]) -> Iterator[m.Results]:
    """Rows of a job, its fence and its outcome, as messages of a modest size."""
    first = size = 0
    for index, row in enumerate(rows, 1):
        result, detail = row[-2:]
        size += len(result) + (64 if detail is None else len(str(detail)))
        if size > _RESULTS_BYTES or index == len(rows):
            yield m.Results._make(map(list, zip(*rows[first:index])))
            first, size = index, 0
