"""Answers the core's question whether a job has to run, once its dependencies are done.

The facts are gathered from the ledger on the dispatcher's loop. Looking at files may take long, so
`Inquiry.answer` is made for another thread. What it finds is stored back on the loop.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pilotage.dispatch.core.events import Checked
from pilotage.dispatch.core.state.graph import Job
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


class Maker(NamedTuple):
    """A dependency whose files may be gone on purpose, or changed by a later job."""

    trace: Trace
    needed: Listing  # It has to run again first, unless these files are as it left them.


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
    makers: dict[int, Maker] = field(default_factory=dict)
    unsettled: list[int] = field(default_factory=list)  # The makers that are not done just now.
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
                self.reason = self._find_reason(run, survey)
            except OSError as error:
                self.reason = f"its files cannot be checked: {error.strerror}"
            self.must_run = bool(self.reason)
        if self.must_run:
            self.remake = [j for j, each in self.makers.items() if judge.lacks(each.needed, survey)]
            self.remake += [
                job
                for job, blobs in self.results.items()
                if not all(os.path.exists(os.path.join(run, "blobs", blob)) for blob in blobs)
            ]

    def _find_reason(self, run: str, survey: Survey) -> str:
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
        consumed = {path for each in self.makers.values() for path in each.trace["outputs"]}
        basis = Basis(*self.begun["basis"])
        question = judge.Question(self.extra, basis, self.trace, ignored, self.taken, consumed)
        reason, self.renewed, self.edited = judge.judge(question, survey)
        return reason


def answer_all(run: str, inquiries: list[Inquiry]) -> list[Inquiry]:
    surveys: dict[str, Survey] = {}
    for inquiry in inquiries:
        inquiry.answer(run, surveys)
    return inquiries


class Checker:
    def __init__(self, ledger: Ledger, definitions: Definitions, recorder: Recorder) -> None:
        self._ledger, self._definitions, self._recorder = ledger, definitions, recorder

    def gather(self, asked: list[tuple[Job, int]]) -> list[Inquiry]:
        ledger, ids = self._ledger, [job.id for job, _ in asked]
        known, successes = ledger.traces.of(ids), ledger.successes(ids)
        directories: dict[str, str] = {}
        makers: dict[tuple[tuple[str, ...], ...], tuple[dict[int, Maker], list[int]]] = {}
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
                lists = extra["consumes"], extra.get("reads", ()), extra.get("inherits", ())
                if (key := tuple(map(tuple, lists))) not in makers:
                    makers[key] = self._makers(extra)
                inquiry.makers, inquiry.unsettled = makers[key]
            if spec.step == m.GROUP:
                inquiry.trace = None
            elif "again" in history:
                inquiry.must_run, inquiry.reason = True, history["again"]
            elif "accept" in history:
                inquiry.adopts, inquiry.ran = True, self._recorder.when_it_ran(job.id)
            elif inquiry.trace:
                self._note_other_writers(inquiry, inquiry.trace)
            else:
                self._without_trace(inquiry, spec)
            inquiries.append(inquiry)
        return inquiries

    def _stored_results(self, keys: list[str]) -> dict[int, list[str]]:
        successes = self._ledger.successes(self._recorder.ids(keys)).items()
        return {
            job: blobs for job, each in successes if (blobs := (each.detail or {}).get("blobs"))
        }

    def _jobs(self, keys: Iterable[str]) -> dict[int, m.Extra]:
        """These jobs, with each group's members in its place."""
        found, jobs = {}, self._recorder.ids(keys)
        while jobs:
            members: list[str] = []
            for row in self._ledger.by_ids(jobs).values():
                extra = row.extra or m.Extra()
                if self._definitions[row.spec].step == m.GROUP:
                    members += extra.get("reads", ())
                else:
                    found[row.id] = extra
            jobs = self._recorder.ids(members)
        return found

    def _makers(self, reader: m.Extra) -> tuple[dict[int, Maker], list[int]]:
        """The reader's makers, and those of them that are being run again, or have failed at it."""
        store, extras = self._ledger.traces, self._jobs(reader["consumes"])
        # Of several jobs that change one file in turn, the reader needs the last one's version.
        heirs = {
            job: e for job, e in self._jobs(reader.get("reads", ())).items() if "inherits" in e
        }
        passed_on = {
            (earlier, path)
            for job, trace in store.of(list(heirs)).items()
            for earlier in self._jobs(heirs[job].get("reads", ()))
            for path in trace["outputs"]
        }
        makers = {}
        gone = [job for job, extra in extras.items() if "temporary" in extra or "replaced" in extra]
        for job, trace in store.of(gone).items():
            paths = trace["outputs"].keys() - trace["unsure"]
            if "temporary" not in extras[job]:  # A file that only a person changed is kept.
                taken = {*store.taken(job, trace), *extras[job]["replaced"]}
                inherited = m.Extra(inherits=reader.get("inherits", []))
                paths = {path for path in paths if path in taken or judge.is_read(inherited, path)}
            needed = {p: trace["outputs"][p] for p in paths if (job, p) not in passed_on}
            makers[job] = Maker(trace, needed)
        rows = self._ledger.by_ids(gone)
        return makers, [job for job, row in rows.items() if row.state != m.DONE]

    def _note_other_writers(self, inquiry: Inquiry, trace: Trace) -> None:
        inquiry.taken.update(self._ledger.traces.taken(inquiry.job, trace))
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
            Checked(i.job, i.ticket, i.must_run, i.reason or "", i.remake, i.unsettled)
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
