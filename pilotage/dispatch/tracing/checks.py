"""Answers the core's question whether a job has to run, once its dependencies are done.

The facts are gathered from the ledger on the dispatcher's loop. Looking at files may take long, so
`Inquiry.answer` is made for another thread. What it finds is stored back on the loop.
"""

import contextlib
import json
import os
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from pilotage.dispatch.core.events import Checked
from pilotage.dispatch.core.state.graph import Job
from pilotage.dispatch.tracing.makers import Makers
from pilotage.dispatch.tracing.recorder import Begun, Recorder, has_files, make_trace
from pilotage.ledger.definitions import Definitions
from pilotage.ledger.records import Changes, Outcome
from pilotage.ledger.store import Ledger
from pilotage.patterns import syntax
from pilotage.traces import judge, states
from pilotage.traces.adoption import adopt
from pilotage.traces.states import Listing, Survey
from pilotage.traces.trace import Basis, Trace
from pilotage.wire import messages as m


@dataclass(slots=True)
class Inquiry:
    job: int
    ticket: int
    extra: m.Extra
    directory: str
    begun: Begun
    reason: str | None = None  # Why it has to run. None until that is known, and "" for no reason.
    must_run: bool = False
    trace: Trace | None = None
    success: Outcome | None = None  # Its latest.
    adopts: bool = False
    ran: list[Any] | None = None
    taken: set[str] = field(default_factory=set)
    makers: dict[int, Listing] = field(default_factory=dict)  # From `Makers.needed_by`.
    consumed: Collection[str] = ()  # All the makers' files.
    unsettled: list[int] = field(default_factory=list)  # The makers that are not done just now.
    inherits: bool = False  # As in `Checked`.
    is_kept: bool = True  # Otherwise its stored result may be gone on purpose.
    results: dict[int, list[str]] = field(default_factory=dict)  # The blobs of such dependencies.
    # What `answer` finds:
    remake: list[int] = field(default_factory=list)
    renewed: Trace | None = None
    adopted: m.Observed | None = None
    edited: tuple[str, ...] = ()

    @property
    def needs_files(self) -> bool:
        if self.unsettled:
            return False
        if self.must_run:
            return bool(self.makers or self.results)
        return has_files(self.extra) or bool(self._blobs() or self.results)

    def _blobs(self) -> list[str]:
        return (self.success.detail or {}).get("blobs", []) if self.success and self.is_kept else []

    def answer(self, run: str, surveys: dict[str, Survey]) -> None:
        if self.unsettled:
            self.must_run = True  # So that nothing is stored. The core asks again.
            return
        survey = surveys.get(self.directory) or surveys.setdefault(
            self.directory, Survey(self.directory, run if self.needs_files else "")
        )
        if not self.must_run:
            try:
                self.reason = self._find_reason(run, survey, surveys)
            except OSError as error:
                self.reason = f"its files cannot be checked: {error.strerror}"
            self.must_run = bool(self.reason)
        if self.must_run:
            self.remake = [j for j, each in self.makers.items() if judge.lacks(each, survey)]
            self.remake += [
                job
                for job, blobs in self.results.items()
                if not all(os.path.exists(os.path.join(run, "blobs", blob)) for blob in blobs)
            ]

    def _find_reason(self, run: str, survey: Survey, surveys: dict[str, Survey]) -> str:
        for blob in self._blobs():
            found = survey.state(os.path.join(run, "blobs", blob))
            if not found or not found[0]:
                return "its stored result is gone"
        blob = self.extra.get("ignored", "")
        ignored = states.ignored_in(os.path.join(run, "blobs", blob)) if blob else None
        if self.adopts:
            observed, missing = adopt(self.extra, survey, ignored, self.ran)
            self.adopted = None if missing else observed
            return f"its output {syntax.literal(missing) or missing} is missing" if missing else ""
        if self.trace is None:
            return ""
        basis = Basis(*self.begun["basis"])
        question = judge.Question(self.extra, basis, self.trace, ignored, self.taken, self.consumed)
        judgement = judge.judge(question, survey)
        if judgement.reason and (without := self._without_later_files(run, surveys)):
            judgement = judge.judge(question, without)
        reason, self.renewed, self.edited = judgement
        return reason

    def _without_later_files(self, run: str, surveys: dict[str, Survey]) -> Survey | None:
        """The files as a fresh run of the script would have them, when it comes to this call."""
        if not (blob := self.extra.get("later")):
            return None
        if blob not in surveys:
            gone: set[str] = set()
            survey = surveys[blob] = Survey(self.directory, run, gone)
            with contextlib.suppress(OSError), open(os.path.join(run, "blobs", blob), "rb") as file:
                for path, (time, _, if_asked) in json.load(file).items():
                    if not if_asked and (now := survey.state(path)) and now[1] == time:
                        gone.add(path)
        return surveys[blob]


def answer_all(run: str, inquiries: list[Inquiry]) -> list[Inquiry]:
    surveys: dict[str, Survey] = {}
    for inquiry in inquiries:
        inquiry.answer(run, surveys)
    # A job that is made again for one reader writes the files of the others too.
    remade = {job for inquiry in inquiries for job in inquiry.remake}
    for inquiry in inquiries if remade else ():
        if inquiry.must_run and "inherits" in inquiry.extra:
            inquiry.remake = sorted({*inquiry.remake, *remade.intersection(inquiry.makers)})
    return inquiries


class Checker:
    def __init__(self, ledger: Ledger, definitions: Definitions, recorder: Recorder) -> None:
        self._ledger, self._definitions, self._recorder = ledger, definitions, recorder

    def gather(self, asked: list[tuple[Job, int]]) -> list[Inquiry]:
        ledger, ids = self._ledger, [job.id for job, _ in asked]
        known, successes = ledger.traces.of(ids), ledger.successes(ids)
        directories: dict[str, str] = {}
        makers: dict[tuple[tuple[str, ...], ...], Makers] = {}
        inquiries = []
        for (job, ticket), (_, stored) in zip(asked, ledger.payloads(ids), strict=True):
            spec, extra, history = job.spec, stored or m.Extra(), job.history or {}
            if spec.context not in directories:
                directories[spec.context] = self._definitions.context_of(spec.id).directory
            begun = self._recorder.start(spec, extra)
            extra["shared"] = begun.get("shared", [])
            inquiry = Inquiry(job.id, ticket, extra, directories[spec.context], begun)
            inquiry.trace, inquiry.success = known.get(job.id), successes.get(job.id)
            inquiry.is_kept = spec.keep
            if "consumes" in extra and not spec.planned and spec.step != m.GROUP:
                inquiry.results = self._stored_results(extra["consumes"])
            elif "consumes" in extra:
                lists = extra["consumes"], extra.get("reads", ())
                if (key := tuple(map(tuple, lists))) not in makers:
                    makers[key] = Makers(extra, ledger, self._definitions, self._recorder)
                has_run = bool(job.attempt) or job.id in self._recorder.begun
                inquiry.makers = makers[key].needed_by(extra, has_run=has_run)
                inquiry.inherits = "inherits" in extra and not spec.checkpoints
                inquiry.consumed, inquiry.unsettled = makers[key].files, makers[key].unsettled
            if spec.step == m.GROUP:
                inquiry.trace = None
            elif "again" in history:
                inquiry.must_run, inquiry.reason = True, history["again"]
            elif "accept" in history:
                inquiry.adopts, inquiry.ran = True, self._recorder.when_it_ran(job.id)
            elif inquiry.trace and (path := self._rewritten_by_twin(job, extra)):
                inquiry.must_run, inquiry.reason = True, f"another job overwrote its output {path}"
            elif inquiry.trace:
                self._note_other_writers(inquiry, inquiry.trace)
            else:
                self._without_trace(inquiry, spec)
            inquiries.append(inquiry)
        return inquiries

    def _rewritten_by_twin(self, job: Job, extra: m.Extra) -> str | None:
        """An edited call has another key, so after the edit is undone, there are two such jobs."""
        is_possible = extra["shared"] and not job.spec.planned
        return self._ledger.traces.shared.rewritten_by_twin(job.id) if is_possible else None

    def _stored_results(self, keys: list[str]) -> dict[int, list[str]]:
        successes = self._ledger.successes(self._recorder.ids(keys)).items()
        return {
            job: blobs for job, each in successes if (blobs := (each.detail or {}).get("blobs"))
        }

    def _note_other_writers(self, inquiry: Inquiry, trace: Trace) -> None:
        inquiry.taken.update(self._ledger.traces.taken(inquiry.job, trace))
        writers = self._recorder.writers
        for path in trace["outputs"] if "replaced" in inquiry.extra else ():
            if writers.get(syntax.escape(path), inquiry.job) != inquiry.job:
                inquiry.taken.add(path)  # A later job has begun to change it, and not reported.
        for pattern in trace["declared"]:
            names = pattern.split("/")
            if pattern in inquiry.extra["shared"]:
                covered = (
                    p
                    for p in trace["outputs"]
                    if p != pattern and syntax.covers(names, p.split("/"))
                )
                trace["unsure"] = list({*trace["unsure"], *covered})
            elif self._recorder.writers.get(pattern, inquiry.job) != inquiry.job:
                inquiry.taken.update(trace["outputs"])

    def _without_trace(self, inquiry: Inquiry, spec: m.Spec) -> None:
        """It has no files and no dependencies, or format 1 recorded it, or it has to run."""
        recorder, success = self._recorder, inquiry.success
        last = self._ledger.last_attempt(inquiry.job)
        if spec.planned or not success or not last or last.verdict != m.DONE:
            inquiry.must_run = True
            inquiry.reason = "" if not last or last.verdict != m.DONE else "its files are unknown"
        elif inquiry.job in recorder.begun:
            inquiry.must_run, inquiry.reason = True, recorder.begun[inquiry.job].get("why", "")
        elif recorder.is_traced(spec, inquiry.extra):
            earlier = recorder.ids(
                [*inquiry.extra.get("needs", ()), *inquiry.extra.get("after", ())]
            )
            if self._ledger.succeeded_after(earlier, inquiry.job):
                inquiry.must_run, inquiry.reason = True, judge.EARLIER_JOB_CHANGED
            else:
                inquiry.adopts, inquiry.ran = True, recorder.when_it_ran(inquiry.job)

    def conclude(
        self, inquiries: list[Inquiry], attempts: dict[int, int]
    ) -> tuple[list[Checked], list[str]]:
        """Store what was found. Returns the answers for the core, and what to tell the user."""
        ledger, changes, notes = self._ledger, Changes(), []
        reused = [each for each in inquiries if not each.must_run]
        latest = {each.job: each for each in ledger.outcomes([each.job for each in reused])}
        for inquiry in reused:
            job, success = inquiry.job, inquiry.success
            if job not in latest or latest[job].verdict != m.DONE:
                # The last outcome of a finished job is the one that counts.
                detail, result = (success.detail, success.result) if success else (None, b"")
                attempt = success.attempt if success else attempts[job]
                success = Outcome(job, attempt, None, m.DONE, detail=detail, result=result)
                changes.outcomes.append(success)
            assert success is not None
            if trace := self._new_trace(inquiry, success):
                with ledger.writing():
                    ledger.traces.store(job, trace)
                    if inquiry.adopted:
                        self._note_adopted(job, inquiry.adopted["outputs"])
            notes += [
                f"{path} was changed since its job wrote it. It is kept, and what reads "
                "it runs again."
                for path in inquiry.edited
            ]
        ledger.write(changes)
        answers = [
            Checked(i.job, i.ticket, i.must_run, i.reason or "", i.remake, i.unsettled, i.inherits)
            for i in inquiries
        ]
        return answers, notes

    def _note_adopted(self, job: int, rows: list[list[Any]]) -> None:
        """If the job reported its files, that counts for more than a guess from their times."""
        store = self._ledger.traces
        if reported := {each.path for each in store.at(row[0] for row in rows) if each.job == job}:
            rows = [
                [path, pattern, states.FOUND if origin == states.MADE else origin, state]
                for path, pattern, origin, state in rows
                if path not in reported
            ]
        store.take_over(job, rows)
        store.note_files(job, [], rows)

    def _new_trace(self, inquiry: Inquiry, success: Outcome) -> Trace | None:
        if inquiry.adopted is not None:
            trace = make_trace(inquiry.begun, inquiry.adopted, success)
            if inquiry.success and not inquiry.trace:
                # Its dependants may have been recorded against the version that it had so far.
                trace["versions"] = list(self._ledger.traces.versions([inquiry.job])[inquiry.job])
            return trace
        if inquiry.trace or "reads" not in inquiry.extra:
            return inquiry.renewed if inquiry.renewed != inquiry.trace else None
        return self._recorder.of_group(
            inquiry.extra["reads"], make_trace(inquiry.begun, None, success)
        )
