"""A node: the real `Leases` and `Deadline`, with models of the agent, the guard and the jobs."""

from dataclasses import dataclass

from pilotage.wire import messages as m
from pilotage.worker.agent.leases import Leases, results
from pilotage.worker.agent.slots import LENT, Outcome
from pilotage.worker.deadline import FREEZE, KILL, Deadline
from tests.simulation.timeline import Process, connect

GRACE = 1.0  # Between the worker's own end and the walltime.
_FIRST_CONNECTION = 20.0
_STEP = 1.001  # The longest sleep that is not taken for a suspension, near enough.


@dataclass(eq=False)
class Attempt:
    job: object
    task: object
    node: str
    began: float
    left: float
    verdict: str
    slot: object
    rest: list  # The jobs that follow it in its process.
    since: float | None = None  # When it last began to execute. None while it does not.
    ended: float | None = None
    complete: bool = False
    waits: bool = False  # For its children.
    write: object = None  # Called when it succeeds.
    detail: dict | None = None

    def __str__(self):
        return f"job {self.job.key[0]} ({self.task.name}) fence {self.job.key[1]} on {self.node}"


class Guard(Process):
    """One node of one allocation. It replaces an agent that dies."""

    def __init__(self, world, grant, node):
        super().__init__(world, f"{node}/{grant.handle.id}")
        self.grant, self.node = grant, node
        self.files_cut_until = 0.0
        self.frozen = False
        self.obituaries = ()
        self._hire()
        self.later(0, self._tick)

    def _hire(self):
        now = self.clock()
        self.deadline = Deadline(now + self.grant.config.worker.lease, now)
        self.agent, self.frozen = Agent(self), False

    def _tick(self):
        self.watch()
        agent, now = self.agent, self.clock()
        due = now + _STEP
        if self.alive and not agent.paused:
            wanted = agent.tick(now)
            if self.deadline.at - now < 2 * _STEP:
                due = wanted
            if time_left := agent.leases.time_left(now):
                due = min(due, now + time_left)
        if self.deadline.at - now < _STEP:
            due = min(due, self.deadline.next_check(now))
        self.later(max(due - now, 0) / self.rate + 1e-6, self._tick)

    def watch(self, renewal=None):
        now = self.clock()
        state = self.deadline.check(now)
        if renewal is not None and renewal != self.deadline.at:
            self.deadline.renew(renewal)
            state = self.deadline.check(now)
        if state == KILL:
            self.replace("is killed by its guard", [])
        elif self.frozen != (state == FREEZE):
            self.frozen = state == FREEZE
            self.agent.set_going(not self.frozen)

    def replace(self, why, suspects):
        self.agent.die(why)
        self.obituaries += (m.Obituary(self.agent.name, suspects),)
        self._hire()

    def crash_agent(self):
        self.replace("crashes", [key[0] for key in self.agent.attempts])

    def cut(self, seconds, files=True):
        self.world.say(self, f"is cut off for {seconds:.1f} s", "" if files else "but for files")
        self.cut_until = self.agent.cut_until = max(self.cut_until, self.world.now + seconds)
        if files:
            self.files_cut_until = self.cut_until

    def suspend(self, seconds):
        self.frozen = True
        self.agent.set_going(False)
        self.pause(seconds)
        self.agent.pause(seconds)

    def woke(self):
        self.watch()

    def terminate(self):
        """The scheduler's signal, and the kill that follows it."""
        self.agent.do(self.agent.interrupt, "the allocation was ended", m.INTERRUPTED)
        self.end()

    def end(self, why="is killed", quietly=False):
        if self.alive:
            self.alive = False
            self.agent.die(why, quietly)
            self.grant.vacated()


class Agent(Process):
    def __init__(self, guard):
        world, config = guard.world, guard.grant.config
        super().__init__(world, f"{guard}#{len(guard.obituaries)}")
        self.guard, self.clock, self.cut_until = guard, guard.clock, guard.cut_until
        self.attempts = {}
        self._born, self._end = self.clock(), None
        self._shared = config.worker.shared_filesystem is not False
        asked, left = guard.grant.size, guard.grant.time_left()
        hello = m.WorkerHello(
            *(m.PROTOCOL, self.name, 0, guard.grant.handle.name, guard.node),
            *(asked.cores, asked.memory or 2**30, asked.gpus or 0, config.worker.lease),
            None if left is None else max(0.0, left - GRACE),
            *("3.11", self._shared, "tls", "", [], []),
        )
        self.leases = Leases(hello, self.clock(), config.allocation.idle, guard.obituaries)

    def hang(self, seconds):
        self.world.say(self, f"hangs for {seconds:.1f} s")
        self.pause(seconds)

    def reconnect(self, held_up):
        if self._end and not self.paused:
            self._hang_up()
            self._dial(self.clock(), held_up)

    def die(self, why, quietly=False):
        self.world.say(self, why)
        self.alive = False
        for attempt in self.attempts.values():
            self._stop(attempt)
        if self._end and not quietly:
            self._end.close()

    # --- The connection

    def tick(self, now):
        leases, world = self.leases, self.world
        if self._end is None and world.now >= self.cut_until:
            self._dial(now)
        if not leases.welcomed and self._sees_files():
            leases.observe(world.look_at_hold(), now, now)
        due = leases.tick(now)
        if not leases.epoch and now - self._born > _FIRST_CONNECTION:
            leases.leave("it never reached a dispatcher")
        if leases.time_left(now) == 0:
            self.interrupt("its time is up", m.WALLTIME)
        else:
            self._turn(now)
        return due

    def _dial(self, now, held_up=0.0):
        if self.world.holder.alive:
            self._end = connect(self, self.world.holder)
            self._end.due = self.world.now + held_up
            self._end.send([self.leases.connected(now)])

    def _sees_files(self):
        return self._shared and self.world.now >= self.guard.files_cut_until

    def receive(self, end, messages):
        if end is not self._end:
            return
        now = self.clock()
        if messages is None:
            self._hang_up()
        for message in messages or ():
            self.leases.receive(message, now)
        self._turn(now)

    def _hang_up(self):
        self._end.close()
        self._end = None
        self.leases.disconnected()

    def _turn(self, now):
        leases = self.leases
        while leases.disturbed:
            self._disturb(leases.disturbed.pop(0))
        while leases.child_ends:
            self._hear_of_children(*leases.child_ends.pop(0))
        while taken := leases.start(now):
            self._begin(*taken)
        self.guard.do(self.guard.watch, leases.guard_deadline(now))
        if not self.alive:
            return
        welcomed, messages, goodbye = leases.welcomed, leases.drain(), leases.goodbye()
        if goodbye and welcomed:
            messages.append(goodbye)
        if messages:
            self._end.send(messages)
        if leases.hang_up:
            self.world.say(self, "hangs up:", leases.hang_up)
            self._hang_up()
        if (goodbye or not leases.welcomed) and self._sees_files():
            self._spool(goodbye)
        if goodbye:
            self.guard.end(f"leaves: {goodbye.reason}")

    def _spool(self, goodbye):
        _, jobs = self.leases.unspooled()
        spool = self.world.spools.setdefault(self.name, [])
        spool += results([(*job.key, *job.outcome) for job in jobs])
        for job in jobs:
            job.spooled = True
            self.world.promises.spooled(job)
        if goodbye:
            spool.append(goodbye)

    # --- Jobs

    def interrupt(self, why, verdict):
        for job in self.leases.live.values():
            job.kill_verdict = job.kill_verdict or verdict
        self.leases.leave(why)
        self._turn(self.clock())

    def _disturb(self, job):
        attempt = self.attempts.get(job.key)
        if attempt is None:
            for running in self.attempts.values():
                if job in running.rest:
                    running.rest.remove(job)
                    self.leases.give_back([job])
        elif job.kill_verdict:
            self._stop(attempt)
            self.leases.give_back(attempt.rest)
            attempt.rest = []
            self._report(attempt)
        else:
            self.leases.announce(job)

    def _begin(self, slot, jobs):
        job, world = jobs[0], self.world
        task = world.tasks[job.payload]
        seconds, verdict = task.run(job)
        if self.guard.node in world.black_holes:
            seconds, verdict = 0.01, world.black_holes[self.guard.node]
        attempt = Attempt(job, task, self.guard.node, world.now, seconds, verdict, slot, jobs[1:])
        self.attempts[job.key] = attempt
        world.promises.began(attempt)
        if not self.guard.frozen:
            self._go(attempt)
        if seconds > 0.05:
            self.leases.announce(job)

    def set_going(self, going):
        for attempt in self.attempts.values():
            if not going:
                self._halt(attempt)
            elif attempt.since is None and attempt.ended is None:
                self._go(attempt)

    def _go(self, attempt):
        attempt.since = self.world.now
        attempt.write = attempt.write or attempt.task.begin(self.world.files, attempt.job)
        self.world.promises.executes(attempt)
        if not attempt.waits:
            self.world.after(max(0, attempt.left), self._complete, attempt, attempt.since)

    def _halt(self, attempt):
        if attempt.since is not None:
            attempt.left -= self.world.now - attempt.since
            attempt.since = None
            self.world.promises.rests(attempt)

    def _stop(self, attempt):
        self._halt(attempt)
        if attempt.ended is None:
            attempt.ended = self.world.now

    def _complete(self, attempt, since):
        if attempt.since != since:
            return
        if attempt.task.children and not attempt.job.children:
            attempt.waits = True
            self.do(self._submit_children, attempt)
            return
        self._stop(attempt)
        attempt.complete = True
        if attempt.verdict == m.DONE:
            attempt.detail = attempt.write()
        if attempt.verdict == m.SUSPECT:
            self.guard.crash_agent()
        else:
            self.do(self._reap, attempt)

    def _submit_children(self, attempt):
        job, leases = attempt.job, self.leases
        if job.key not in self.attempts:
            return
        children = leases.children_of(job)
        for task in attempt.task.children:
            self.world.tasks[task.payload] = task
            children.submit(task.key, task.spec, task.payload, task.extra or None)
        children.wait([task.key for task in attempt.task.children])
        leases.has_news(job)
        leases.announce(job)
        leases.give_back(attempt.rest)
        leases.slots.release(attempt.slot)
        attempt.rest, attempt.slot = [], LENT
        self._turn(self.clock())

    def _hear_of_children(self, job, rows):
        for key, state, result, _ in rows:
            self.world.promises.told_parent(key, state, result)
        if (attempt := self.attempts.get(job.key)) and attempt.waits and not job.waits:
            attempt.waits, attempt.left = False, 0
            if attempt.since is not None:
                self.world.after(0, self._complete, attempt, attempt.since)

    def _reap(self, attempt):
        if attempt.job.key in self.attempts:
            self._report(attempt)
            self._turn(self.clock())

    def _report(self, attempt):
        job, leases = attempt.job, self.leases
        del self.attempts[job.key]
        verdict = attempt.verdict if attempt.complete else job.kill_verdict
        duration = int((attempt.ended - attempt.began) * 1e6)
        result = b"%s %d" % (job.payload, job.key[1])
        leases.slots.observe(job.spec.step, duration)
        detail = {"blobs": list(attempt.task.blobs)} if attempt.task.blobs else attempt.detail
        if verdict == m.FAILED and 0 < job.time < attempt.task.seconds:
            detail = m.Detail(cause="time")
        leases.finish(job, Outcome(verdict, 1, duration, 0, result, detail))
        if attempt.rest and leases.deadline.at > self.clock():
            self._begin(attempt.slot, attempt.rest)
        else:
            leases.give_back(attempt.rest)
            leases.slots.release(attempt.slot)
