"""Users' jobs, and a client that keeps to the protocol across dispatchers."""

from dataclasses import dataclass, field
from hashlib import blake2b

from pilotage import site
from pilotage.wire import messages as m
from tests.simulation.timeline import Process, connect

CONTEXT = m.Context("context", "/", {})


@dataclass(eq=False)
class Task:
    """What a job does when it runs."""

    name: str
    seconds: float = 1.0
    ends: tuple = (m.DONE,)  # The verdict of each attempt. The last repeats.
    needs: tuple = ()
    peak: int = 0
    stamp: str = ""
    options: dict = field(default_factory=dict)
    blobs: tuple = ()  # Those that its result is stored in.
    children: tuple = ()  # It submits these when its own time is up, and waits for them all.

    def __post_init__(self):
        options = {"step": "step", **self.options}
        name = ",".join(f"{option}={value}" for option, value in options.items())
        self.spec = m.Spec(name, CONTEXT.id, **options)
        self.key = blake2b(self.name.encode(), digest_size=16).digest()
        self.payload = f"{self.name}@{self.stamp}".encode()
        self.extra = {"stamp": self.stamp, "outputs": [self.name]} if self.stamp else {}
        if self.needs:
            self.extra["needs"] = [task.key.hex() for task in self.needs]

    @property
    def dependencies(self):
        return self.needs

    def begin(self, files, job):
        """Returns what to call when the attempt succeeds, which gives its detail."""
        return lambda: None

    def run(self, job):
        if 0 < job.memory < self.peak:
            return self.seconds / 2, m.OUT_OF_MEMORY
        if 0 < job.time < self.seconds:
            return job.time, m.FAILED
        return self.seconds, self.ends[min(job.attempt, len(self.ends)) - 1]


class Script(Process):
    def __init__(self, world, max_workers=0):
        super().__init__(world, f"client-{len(world.scripts) + 1}")
        world.scripts.append(self)
        sites = [site.encode(config) for config in world.sites]
        self.hello = m.ClientHello(m.PROTOCOL, self.name, sites, max_workers)
        self.ids = {}  # By the task's name.
        self.ends = {}  # By the job's id: its state and its detail.
        self.notices = []
        self.halt = self.left = None
        self.leaves_when_done = False
        self.link = None
        self._specs = {}
        self._batches = 0
        self._unaccepted = {}
        self._waiting = set()
        self._requests = {}
        self._resume = self._leave = None
        self._resumed = None  # How many ends it has yet to hear of.
        self.later(0, self._tend)

    # --- What its user does

    def submit(self, tasks, retry=True):
        self._batches += 1
        for task in tasks:
            self.world.tasks[task.payload] = task
            if task.spec.id not in self._specs:
                self._specs[task.spec.id] = task.spec
                self._send(task.spec)
        rows = [(task.key, task.spec.id, task.payload, task.extra or None) for task in tasks]
        batch = m.Submit(self._batches, *map(list, zip(*rows, strict=True)), retry)
        self._unaccepted[batch.batch] = batch, tasks
        self._send(batch)

    def resume(self, failed=False):
        self._resume = m.Resume(failed)
        self._send(self._resume)

    def cancel(self, tasks, force=False, stop=False):
        jobs = [self.ids[task.name] for task in tasks if task.name in self.ids]
        self.world.promises.cancelled.update(jobs)
        self._batches += 1
        self._requests[self._batches] = request = m.Cancel(
            self._batches, jobs, force=force, stop=stop
        )
        self._send(request)

    def leave(self):
        if not self._leave:
            self._leave = m.Leave()
            self._send(self._leave)

    def leave_when_done(self):
        self.leaves_when_done = True
        self._consider_leaving()

    def exit(self, why="is killed"):
        self.world.say(self, why)
        self.alive = False
        if self.link:
            self.link.close()

    def end_of(self, task):
        return self.ends.get(self.ids.get(task.name), (None, None))

    def is_done(self):
        resuming = self._resume and self._resumed != 0
        return not (self._unaccepted or self._waiting or self._requests or resuming)

    # --- The connection

    def _send(self, message):
        if self.link:
            self.link.send([message])

    def _tend(self):
        if self.link and self.link.other.owner.silent_since is not None:
            self.link.close()  # Its heartbeats would go unanswered.
            self.link = None
        if self.link is None and (holder := self.world.compete()):
            self._connect(holder)
        self.later(self.world.random.uniform(1, 3), self._tend)

    def _connect(self, holder):
        self.link, self._resumed = connect(self, holder), None
        again = [self.hello, CONTEXT, *self._specs.values(), m.Join(sorted(self._waiting))]
        again += [batch for batch, _ in self._unaccepted.values()]
        again += filter(None, [self._resume, *self._requests.values(), self._leave])
        self.link.send(again)

    def receive(self, end, messages):
        if end is not self.link:
            return
        if messages is None:
            self.link = None
        for message in messages or ():
            self._hear(message)
        self._consider_leaving()

    def _consider_leaving(self):
        if self.left:
            self.exit("has left")
        elif self.halt or (self.leaves_when_done and self.is_done()):
            self.leave()

    def _hear(self, message):
        match message:
            case m.Accepted(batch, jobs) if batch in self._unaccepted:
                _, tasks = self._unaccepted.pop(batch)
                for task, job in zip(tasks, jobs, strict=True):
                    self.ids[task.name] = job
                    self.ends.pop(job, None)
                self._waiting.update(jobs)
            case m.Finished(jobs, states, _, _, details):
                for job, state, detail in zip(jobs, states, details, strict=True):
                    if job in self._waiting or self._resume:
                        self.ends[job] = state, detail
                    self._waiting.discard(job)
                if self._resumed:
                    self._heard.update(jobs)
                    self._resumed = max(0, self._expected - len(self._heard))
            case m.Resumed(count) if self._resumed is None:
                self._resume = m.Resume(False)
                self._resumed, self._expected, self._heard = count, count, set()
            case m.Cancelled(request):
                self._requests.pop(request, None)
            case m.Notice(text):
                self.notices.append(text)
            case m.Halt():
                self.halt = message
            case m.Left():
                self.left = message
