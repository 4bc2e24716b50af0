"""The promises, checked against what really executes, what is committed and what is said."""

from collections import Counter, defaultdict

from msgspec.structs import astuple

from pilotage.dispatch.core.instructions import Ask
from pilotage.dispatch.core.plans import PLANNER
from pilotage.wire import messages as m
from tests.simulation.timeline import Violation

_ENDS = m.DONE, m.FAILED, m.CANCELLED
_OWN_FAULTS = m.FAILED, m.OUT_OF_MEMORY, m.TEMPFAIL


def require(condition, *words):
    if not condition:
        raise Violation(" ".join(map(str, words)))


class Promises:
    def __init__(self, world):
        self.world = world
        self.attempts = []
        self.cancelled = set()  # The jobs that some user asked to cancel.
        # What is committed:
        self.rows = {}
        self.tasks = {}
        self.outcomes = {}
        self.allocations = {}
        self._ids = {}
        self._succeeded = {}  # For each job, the results that it has had.
        self._unsuccessful = set()  # Jobs that have failed or been cancelled at some time.
        self._by_job = defaultdict(list)
        self._executing = defaultdict(list)
        self._spooled = {}
        self._counts = Counter()

    # --- What executes

    def began(self, attempt):
        number, fence = attempt.job.key
        for other in self._by_job[number]:
            require(other.job.key[1] != fence, "one lease ran twice:", attempt)
        self.attempts.append(attempt)
        self._by_job[number].append(attempt)
        given = attempt.job.needs.results if attempt.job.needs else []
        require(len(given) == len(attempt.task.needs), "wrong arguments for", attempt)
        for task, result in zip(attempt.task.needs, given, strict=True):
            results = self._succeeded.get(self._ids[task.key], ())
            require(result in results, attempt, "was given no result of", task.name)

    def executes(self, attempt):
        self.world.say(attempt, "executes")
        number = attempt.job.key[0]
        if not attempt.job.spec.reentrant:
            others = self._executing[number]
            require(not others, "overlap:", attempt, "executes beside", *others)
            self._check_lease(attempt)
        self._executing[number].append(attempt)
        if limit := attempt.job.spec.at_once:
            step = attempt.job.spec.step
            alike = [
                a for some in self._executing.values() for a in some if a.job.spec.step == step
            ]
            # A job that waits for its children does not count, and may go on at any moment.
            alike = [other for other in alike if not other.task.children]
            require(len(alike) <= limit, "more than at_once:", *alike)

    def _check_lease(self, attempt):
        """An attempt that outlives its lease overlaps the next, even if that is yet to come."""
        number, fence = attempt.job.key
        row = self.rows.get(number)
        leased = row and row.fence == fence and row.worker
        require(leased or attempt.job.spec.reentrant, "overlap:", attempt, "has no lease:", row)

    def rests(self, attempt):
        self.world.say(attempt, "stops")
        self._executing[attempt.job.key[0]].remove(attempt)

    def spooled(self, job):
        if job.outcome.verdict == m.DONE and not job.spec.reentrant:
            self._spooled[job.key] = self.world.now

    def told_parent(self, key, state, result):
        number = self._ids[key]
        if state == m.DONE:
            require(result in self._succeeded.get(number, ()), "wrong result of child", number)
        else:
            require(number in self._unsuccessful, "child", number, "is falsely said to be", state)

    # --- What is committed

    def committed(self, written):
        for changes in written:
            redefined = set()
            for number, key, payload, _ in map(astuple, changes.definitions):
                require(self._ids.setdefault(key, number) == number, "two jobs have one key")
                task = self.world.tasks[payload]
                if number in self.tasks and self.tasks[number].payload != payload:
                    redefined.add(number)
                self.tasks[number] = task
            for outcome in changes.outcomes:
                self.outcomes[outcome.job] = outcome
                if outcome.verdict in (m.FAILED, m.CANCELLED):
                    self._unsuccessful.add(outcome.job)
                if outcome.detail and outcome.detail.get("cause") == "lost":
                    self._check_loss(outcome.job)
            self._unsuccessful.update(
                n for n, row in changes.jobs.items() if row.state in (*_ENDS[1:], m.DROPPED)
            )
            for number, row in changes.jobs.items():
                self._change(self.rows.get(number), row, number in redefined)
            self.allocations.update((row.name, row) for row in changes.allocations.values())
        if any(changes.jobs or changes.counts for changes in written):
            self._check_counts()

    def _check_loss(self, number):
        written = self._spooled.get((number, self.rows[number].fence), self.world.now)
        require(self.world.now - written < self.world.period + 1, "lost: the spool of job", number)

    def _change(self, old, row, redefined):
        number, state, fence = row.id, row.state, row.fence
        self.rows[number], step = row, self.tasks[number].spec.step
        self._counts[step, state] += 1
        if old:
            self._counts[step, old.state] -= 1
            require(fence >= old.fence, "the fence of job", number, "fell")
            is_checked = "check" in (row.history or {}) or fence > old.fence
            may_change = redefined or is_checked or state == m.DROPPED
            require(old.state != m.DONE or may_change, "job", number, "ends twice")
            stopped = "stopped" in (old.history or {})
            require(not stopped or redefined, "job", number, "was stopped, and goes on")
        for attempt in self._executing[number]:
            self._check_lease(attempt)
        if state == m.DROPPED and number in self.outcomes:  # It may have ended as it was dropped.
            self._succeeded.setdefault(number, []).append(self.outcomes[number].result)
        if state not in _ENDS or (old and old.state == state and old.fence == fence):
            return
        task, outcome = self.tasks[number], self.outcomes[number]
        complete = [attempt for attempt in self._by_job[number] if attempt.complete]
        if state == m.DONE and not task.spec.step:  # A group runs nothing.
            self._succeeded.setdefault(number, []).append(outcome.result)
        elif state == m.DONE:
            # A job that is reused has a new fence, and the result of its last attempt.
            done = [
                b"%s %d" % (task.payload, a.job.key[1]) for a in complete if a.verdict == m.DONE
            ]
            require(outcome.result in done, "stale: job", number, "is done with", outcome.result)
            self._succeeded.setdefault(number, []).append(outcome.result)
        elif state == m.FAILED:
            verdicts = Counter(attempt.verdict for attempt in complete)
            own = sum(verdicts[verdict] for verdict in (*_OWN_FAULTS, m.NODE_FAULT))
            deserved = own > task.spec.retries or verdicts[m.SUSPECT]
            require(deserved, "false failure of job", number, outcome)
        else:
            blocked = any(
                self._ids.get(other.key) in self._unsuccessful for other in task.dependencies
            )
            parent = (row.history or {}).get("parent", [None])[0]
            blocked = blocked or parent in self._unsuccessful
            require(blocked or number in self.cancelled, "nobody cancelled job", number)

    def _check_counts(self):
        expected = {
            (step, state): jobs
            for (step, state), jobs in self._counts.items()
            if jobs and step != m.GROUP and state != m.DROPPED
        }
        rows = self.world.db.execute("SELECT step, state, jobs FROM counts WHERE jobs")
        counted = {(step, state): jobs for step, state, jobs in rows}
        require(counted == expected, "the ledger counts", counted, "and has", expected)

    # --- What is said

    def acted(self, dispatcher, peer, act):
        if dispatcher is not self.world.holder:
            return  # It was true when it was decided, and the successor has moved on since.
        if isinstance(act, m.Accepted):
            require(all(job in self.rows for job in act.jobs), "lost: accepted jobs", act.jobs)
        elif isinstance(act, m.Acknowledge):
            for job, fence in zip(*act, strict=True):
                row = self.rows[job]
                require((row.fence, row.worker) != (fence, peer), "lost: the result of job", job)
        elif isinstance(act, m.Lease):
            for job, fence in zip(act.jobs, act.fences, strict=True):
                require(job in self.rows and self.rows[job].fence >= fence, "lost: a lease of", job)
        elif isinstance(act, m.Finished):
            for job, state, result in zip(act.jobs, act.states, act.results, strict=True):
                if state == m.DONE and not peer.startswith(PLANNER):  # That is sent no results.
                    require(result in self._succeeded.get(job, ()), "lost: the outcome of", job)
        elif isinstance(act, Ask):
            require(act.name in self.allocations, "lost: the intent to ask for", act.name)

    # --- Allocations

    def granted(self, scheduler, grant):
        names = [other.handle.name for other in scheduler.grants]
        require(names.count(grant.handle.name) == 1, grant.handle.name, "was submitted twice")
        most = grant.config.allocation
        for key in ("nodes", "cores", "memory", "gpus", "walltime"):
            asked, high, low = (getattr(of, key) for of in (grant.size, most, most.least))
            require(
                asked == high or low <= asked <= high, grant.handle.name, "asks for", grant.size
            )
        prompt = sum(not other.late for other in scheduler.live())
        require(prompt <= grant.config.allocation.max, scheduler.name, "has too many allocations")

    def closed(self, state):
        """A dispatcher that closes has given back, or named, all that it could know of."""
        for scheduler in self.world.schedulers.values():
            for grant in scheduler.live():
                named = self.allocations[grant.handle.name].state == "closing"
                unheard = state.pools.by_name[scheduler.name].failed_calls
                require(grant.late or (named and unheard), "leaked:", grant.handle.name)
