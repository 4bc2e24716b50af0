"""Runs a pipeline as a client: submits each job once what it builds on is done.

The driver keeps nothing that the ledger lacks. Any number may run one pipeline at once, and a new
one finds its place by submitting everything again, which the dispatcher answers by key.
"""

import time
from typing import NamedTuple

from pilotage.base.errors import DataError
from pilotage.connection.definitions import make_context, make_spec
from pilotage.connection.session import Admitted, Event, Session
from pilotage.pipeline import source
from pilotage.pipeline.model import Item, Step, job_key
from pilotage.pipeline.plan import Planner
from pilotage.planner.frontier import Frontier, Ready, built_on
from pilotage.planner.history import History, past_jobs
from pilotage.planner.tally import Tally
from pilotage.wire import messages as m

_SLICE = 2_000  # Jobs submitted between two looks at the news.
_VISIBLE_WITHIN = 60.0  # How long NFS may hide a new file from this host.


class _Submitted(NamedTuple):
    ready: Ready
    redo: bool


class _Done(NamedTuple):
    ready: Ready
    job: int
    attempt: int
    outputs: list[str]
    deadline: float


class Driver:
    """Call `start`, then `hear` for each of the session's events and `advance`, until `over`."""

    def __init__(self, planner: Planner, session: Session, *, retry: bool, began: float) -> None:
        self.tally = Tally()
        self.remembered = False  # Whether the run has been told of the pipeline.
        self._planner, self._session, self._retry = planner, session, retry
        self._began = began
        self._pipeline = planner.pipeline
        self._frontier = Frontier(planner.pipeline)
        self._history = History([])
        self._context = make_context(planner.directory)
        self._specs: dict[str, str] = {}
        self._unadmitted = 0
        self._jobs: dict[int, _Submitted] = {}
        self._unseen: list[_Done] = []  # Done, but their outputs do not show here yet.
        self._broken: set[str] = set()
        self._outdated = False
        self._may_have_stale = False
        self._next_stale_check = 0.0

    @property
    def busy(self) -> bool:
        """Whether `advance` has more to do at once."""
        return bool(self._frontier.openable or self._frontier.ready)

    @property
    def over(self) -> bool:
        return not (self.busy or self._unadmitted or self._jobs or self._unseen)

    def start(self) -> None:
        session = self._session
        self._history = History(list(past_jobs(session.query)), self._began, time.time())
        session.retry = self._retry and bool(self._history.unsuccessful)
        session.home = self._planner.directory
        session.remember(source.FACT, source.as_fact(self._pipeline))
        self.remembered = True
        session.define(self._context)
        self._cancel(self._history.drop_other_steps(self._pipeline.steps))
        for name, items in self._planner.known.items():
            self._note_items(self._pipeline.steps[name], items)
        self.tally.unfinished_steps = self._frontier.unfinished

    def hear(self, event: Event) -> None:
        match event:
            case Admitted(tokens, jobs, reused):
                self._unadmitted -= len(jobs)
                self._jobs.update(zip(jobs, tokens, strict=True))
                self._may_have_stale |= reused < len(jobs)
            case m.Started(jobs):
                self.tally.running.update(job for job in jobs if job in self._jobs)
            case m.Finished(jobs, states, attempts, _, details):
                for job, state, attempt, detail in zip(
                    jobs, states, attempts, details, strict=True
                ):
                    if job in self._jobs:
                        self._finish(job, state, attempt, detail or m.Detail())

    def advance(self) -> None:
        frontier = self._frontier
        unseen, self._unseen = self._unseen, []
        for done in unseen:
            self._pass_on(done)
        if self.busy and self.is_outdated():
            # Its jobs would replace the newer version's.
            frontier.openable.clear()
            frontier.ready.clear()
        while frontier.openable:
            self._open(frontier.openable.popleft())
        for _ in range(min(len(frontier.ready), _SLICE)):
            self._submit(frontier.ready.popleft())
        if self._may_have_stale and time.monotonic() >= self._next_stale_check:
            self._cancel_stale()

    def is_outdated(self) -> bool:
        """Whether a later `run` has brought another version of the pipeline."""
        # A single step is submitted at once, and a command list's text can be huge.
        if not self._outdated and len(self._pipeline.steps) > 1:
            self._outdated = source.was_replaced(self._pipeline, self._session.query("facts"))
        return self._outdated

    def _open(self, step: Step) -> None:
        try:
            items = self._planner.open(step)
        except DataError as error:
            self._refuse(step, error)
            return
        spec = make_spec(self._context.id, step.name, shell=True, **step.options)
        self._session.define(spec)
        self._specs[step.name] = spec.id
        self._note_items(step, items)
        self._frontier.open(step, items)

    def _note_items(self, step: Step, items: list[Item]) -> None:
        self.tally.expected[step.name] = len(items)
        self._cancel(self._history.drop_other_items(step.name, (item.name for item in items)))

    def _refuse(self, step: Step, error: DataError) -> None:
        """The rest of the pipeline carries on, and one mistake a step is enough to tell."""
        if step.name not in self._broken:
            self._broken.add(step.name)
            self.tally.mistakes.append(str(error))

    def _submit(self, ready: Ready, redo: int = 0) -> None:
        step, item = ready.step, ready.item
        try:
            payload, extra = self._planner.job(step, item, ready.dependencies)
        except DataError as error:
            self._refuse(step, error)
            return
        if ready.after:
            extra["after"] = ready.after
        if redo:
            extra["redo"] = redo
        if self._session.retry:
            extra["seen"] = self._history.unsuccessful.get((step.name, item.name), -1)
        self._history.taken_up(step.name, item.name)
        key, token = job_key(step.name, item.name), _Submitted(ready, bool(redo))
        self._session.submit(key, self._specs[step.name], payload, extra, token)
        self._unadmitted += 1

    def _finish(self, job: int, state: str, attempt: int, detail: m.Detail) -> None:
        ready, redone = self._jobs.pop(job)
        outputs = detail.get("outputs", [])
        reused = state == m.DONE and not redone and self._history.was_done(job, attempt)
        if reused and not self._planner.outputs_exist(ready.step, ready.item, outputs):
            self._submit(ready, redo=attempt)
            return
        self.tally.count(job, state, detail, reused=reused)
        if state == m.DONE:
            if not reused:
                self._planner.look_again()
            deadline = 0.0 if reused else time.monotonic() + _VISIBLE_WITHIN
            self._pass_on(_Done(ready, job, attempt, outputs, deadline))

    def _pass_on(self, done: _Done) -> None:
        """A glob expanded before all of a job's outputs show would silently miss some."""
        step, item = done.ready.step, done.ready.item
        if (
            done.outputs
            and time.monotonic() < done.deadline
            and not self._planner.outputs_exist(step, item, done.outputs)
        ):
            self._planner.look_again()
            self._unseen.append(done)
        else:
            self._frontier.finish(step.name, item.name, done.job, done.attempt)

    def _cancel_stale(self) -> None:
        """Stop the jobs of an earlier run that build on work which is being done again."""
        self._may_have_stale = False
        if not self._history.leftovers:
            return
        began = time.monotonic()
        unfinished = {
            (job.step, job.name)
            for job in past_jobs(self._session.query)
            if job.state != m.DONE and job.id in self._jobs
        }
        if stale := self._history.drop_leftovers(built_on(self._pipeline, unfinished)):
            self._session.cancel(list(stale), force=True, stamps=stale)
        self._next_stale_check = began + 10 * (time.monotonic() - began)

    def _cancel(self, jobs: list[int]) -> None:
        if jobs:
            self._session.cancel(jobs, force=True)
