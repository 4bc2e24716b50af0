"""Sends a pipeline's jobs to the dispatcher's graph, and follows them to their end."""

import json
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

from pilotage.connection.definitions import make_context, make_spec
from pilotage.connection.session import Admitted, Event, Session
from pilotage.pipeline.graph import Node, Stage
from pilotage.pipeline.model import Pipeline, mistake
from pilotage.planner import forecast, format1, leftovers
from pilotage.planner.forecast import Decision
from pilotage.planner.past import half_written, id_in, left_over
from pilotage.planner.plan import Plan
from pilotage.planner.request import Request
from pilotage.planner.tally import Tally
from pilotage.planner.temporaries import Temporaries
from pilotage.rundir.blobs import BlobStore
from pilotage.wire import messages as m

_POLL = 0.05
_RUNNABLE = "runnable"
_ENOUGH = 20_000  # Jobs that could start and have not, beside which any cluster is busy.
_ORDERING = {"priority", "at_once", "site", "gpus"}  # With these, a later job may have to go first.


def _may_be_remade(node: Node) -> bool:
    return bool(node.stage and (node.stage.step.temporary or node.get("replaced")))


class Driver:
    """Call `start`, then `hear` for each of the session's events and `advance`, until `over`."""

    def __init__(
        self,
        pipeline: Pipeline,
        request: Request,
        session: Session,
        record: dict[str, Any],
        earlier: "Driver | None" = None,
    ) -> None:
        """`earlier` is the pass over the pipeline before this one, if there was one."""
        self._session, self._record, self._layout = session, record, session.run.layout
        self.plan = Plan(pipeline, self._layout.root, request, session.query, acts=True)
        self.plan.to_repeat = earlier.to_repeat if earlier else set()
        self.tally = Tally(self.plan.wanted, mistakes=self.plan.workflow.mistakes)
        self.tally.unfinished_steps = self.plan.unfinished_steps
        self._temporaries = Temporaries(self.plan, self._layout.root, waits=bool(earlier))
        self._context = make_context(pipeline.directory)
        self._specs: dict[tuple[Any, ...], str] = {}
        self._ignored: dict[Stage | None, list[str]] = {None: []}
        self._slices: Iterator[tuple[list[Node], list[Decision]]] | None = None
        self._unadmitted = 0
        self._jobs: dict[int, Node] = {}
        self._also_sent: set[Node] = set()  # Groups, and reused jobs that may have to be remade.
        self._runnable = 0  # Unfinished jobs whose dependencies were done when they were sent.
        self._depth = 0
        steps = pipeline.steps.values()
        self._order_matters = any(
            step.temporary or _ORDERING & {*step.options, *step.varying} for step in steps
        )
        self._step_finished = False
        self._stale_stopped = False
        self.told: set[str] = earlier.told if earlier else set()
        self.to_repeat: set[str] = set()  # The keys of jobs that the next pass has to run.
        self._repeated: set[str] = earlier._repeated | earlier.to_repeat if earlier else set()
        # Whether it has moved or overwritten the files of jobs that it had taken as done.
        self.disturbed_files = False
        self._last_rewrite: int = earlier._last_rewrite if earlier else record["since"]

    @property
    def busy(self) -> bool:
        """Whether `advance` has more to do at once."""
        return not self._is_saturated if self._slices else self._step_finished

    @property
    def _is_saturated(self) -> bool:
        """Whether so many jobs can run that those behind them need not take up memory yet."""
        waiting = self._runnable - len(self.tally.running)
        return waiting > _ENOUGH and self._depth > 1 and not self._order_matters

    @property
    def over(self) -> bool:
        return not (self._slices or self.busy or self._unadmitted or self._jobs)

    def start(self) -> None:
        """Raises DataError for a mistake in the pipeline, before it changes any job."""
        session, record = self._session, self._record
        session.home = self.plan.pipeline.directory
        session.define(self._context)
        old = format1.load(session.query)
        # Their results may lie in a spool, and would be lost if the jobs were defined anew.
        while any(job.state in ("leased", "running") and ":" not in job.stamp for job in old):
            time.sleep(10 * _POLL)
            old = format1.load(session.query)
        self.plan.load(record["began"], record["retry"], old)
        self._open()

    def finish(self) -> list[Node]:
        """Once it is `over`: the jobs that were made again, and gave other bytes than before."""
        workflow, past = self.plan.workflow, self.plan.past
        if doubtful := leftovers.read_among(workflow, past.doubtful_files()):
            self.tally.mistakes.append(half_written(doubtful))
        if not self.tally.exit_code:
            self.disturbed_files, unsure = leftovers.clear_claimed(workflow, past)
            if rewrite := self._session.query("last_rewrite", since=self._last_rewrite):
                self._last_rewrite, self.disturbed_files = rewrite, True
            self._tell_notes()
            self.to_repeat = {key for keys in unsure.values() for key in keys} - self._repeated
            if unsure and not self.to_repeat:
                self.tally.mistakes.append(left_over(list(unsure)))
        return self._temporaries.finish(self._also_sent, is_complete=not self.tally.exit_code)

    def _open(self) -> None:
        nodes, dropped = self.plan.advance()
        self._temporaries.count_readers()
        self._drop(dropped)
        self._slices = self.plan.decide(nodes)
        self._session.remember("steps", json.dumps(self.plan.outline()))

    def _drop(self, jobs: list[int]) -> None:
        """A job that is still running might write a file that another is about to."""
        while jobs and self._session.cancel(jobs, force=True, drop=True):
            time.sleep(_POLL)

    def advance(self) -> None:
        if self._slices is None and self._step_finished:
            self._step_finished = False
            if self.plan.workflow.can_advance:
                self._open()
        if self._slices is not None and not self._is_saturated:
            nodes, decisions = next(self._slices, ([], []))
            self._depth = nodes[0].depth if nodes else 0
            for decision in decisions:
                self._submit(decision)
            self._count_reused([node for node in nodes if node.state == forecast.REUSED])
            if not nodes:
                self._slices = None
                self._step_finished |= self.plan.workflow.can_advance
        self._temporaries.remove()
        self._tell_notes()

    def _tell_notes(self) -> None:
        for note in (*self.plan.workflow.expander.notes, *self.plan.past.notes):
            if note not in self.told:
                self.told.add(note)
                self._session.tell(m.Notice(note))

    def _submit(self, decision: Decision) -> None:
        node = decision.node
        if node.state == forecast.RUNS and not self._stale_stopped:
            self._stop_stale_jobs()
        if not node.versions and all(e.versions or e.state == m.DONE for e in node.dependencies):
            node.state = _RUNNABLE
            self._runnable += 1
        self._send_what_it_needs(node)
        self._send(node, decision.orders)

    def _stop_stale_jobs(self) -> None:
        """Earlier jobs of steps that have no items yet may build on work that is being redone."""
        self._stale_stopped = True
        earlier = (self.plan.past.jobs(stage.name) for stage in self.plan.workflow.unready())
        self._drop([id_in(row) for jobs in earlier for row in jobs.values() if row[0] in "rw"])

    def _send_what_it_needs(self, node: Node) -> None:
        needed, pending = [], [node]
        while pending:
            current = pending.pop()
            groups = [each for each in current.dependencies if each.stage is None]
            makers = [each for each in current.get("consumes") if each.versions]
            if current.stage is None and current is not node:
                makers = [e for e in current.reads if e.versions and _may_be_remade(e)]
            for each in (*groups, *makers):
                if each not in self._also_sent:
                    self._also_sent.add(each)
                    needed.append(each)
                    pending.append(each)
        for each in sorted(needed, key=lambda each: each.depth):
            self._send(each, None)

    def _send(self, node: Node, orders: m.Extra | None) -> None:
        extra, stage, payload = forecast.describe(node), node.stage, b""
        if stage:
            assert stage.recipe is not None
            payload = stage.recipe.payload(node.item)
            self._add_hints(node, stage, extra)
        extra.update(orders or {})
        self._session.submit(bytes.fromhex(node.key), self._spec(node), payload, extra, node)
        self._unadmitted += 1

    def _add_hints(self, node: Node, stage: Stage, extra: m.Extra) -> None:
        assert stage.recipe is not None
        if stage not in self._ignored:
            text = json.dumps(sorted(stage.ignored)).encode()
            self._ignored[stage] = (
                [BlobStore(self._layout.blobs).put(text)] if stage.ignored else []
            )
        for blob in self._ignored[stage]:
            extra["ignored"] = blob
        if "after" in extra or "uses" in extra:  # It may read files that it does not declare.
            extra["folders"] = stage.recipe.folders(node.item)
        if stage.recipe.arrays:
            extra["arrays"] = stage.recipe.arrays
        if node.outputs and stage.recipe.makes_folders:
            extra["makes_folders"] = True

    def _spec(self, node: Node) -> str:
        stage = node.stage
        options = stage.recipe.options(node.item) if stage and stage.recipe else {}
        key = (stage, *options.items()) if stage and stage.step.varying else (stage,)
        if key not in self._specs:
            step, blobs = stage.name if stage else m.GROUP, self._ignored[stage]
            spec = make_spec(self._context.id, step, shell=bool(stage), blobs=blobs, **options)
            self._session.define(spec)
            self._specs[key] = spec.id
        return self._specs[key]

    def hear(self, event: Event) -> None:
        match event:
            case Admitted(tokens, jobs, _):
                self._unadmitted -= len(jobs)
                self._jobs.update(zip(jobs, tokens, strict=True))
            case m.Started(jobs):
                self.tally.running.update(job for job in jobs if job in self._jobs)
            case m.Finished(jobs, states, _, _, details):
                for job, state, detail in zip(jobs, states, details, strict=True):
                    node = self._jobs.pop(job, None)
                    self.tally.running.discard(job)
                    if node and node.stage and not node.versions:
                        self._count(node, job, state, detail or m.Detail())

    def _count_reused(self, nodes: list[Node]) -> None:
        for stage, count in Counter([node.stage for node in nodes]).items():
            if stage:
                self.tally.ends[m.DONE] += count
                self._note_done(stage, count)
        for node in nodes:
            if node.rare and node.stage:
                self._temporaries.note_done(node)

    def _note_done(self, stage: Stage, count: int) -> None:
        stage.done += count
        self._step_finished |= stage.done == len(stage.nodes or ())

    def _count(self, node: Node, job: int, state: str, detail: m.Detail) -> None:
        stage = node.stage
        assert stage is not None
        self.tally.count(job, state, detail)
        self._runnable -= node.state == _RUNNABLE
        node.state = state
        if stage.step.temporary:
            self.plan.past.ids[node] = job
        if state == m.DONE:
            self._note_done(stage, 1)
            if node.rare:
                self._temporaries.note_done(node)
        elif detail.get("cause") == "unmatched":
            problem = f"{detail['summary']}. Check what the steps before it wrote."
            self.plan.workflow.refuse(
                stage, mistake(self.plan.pipeline.path, stage.name, "inputs", problem)
            )
            self._session.remember("steps", json.dumps(self.plan.outline()))
