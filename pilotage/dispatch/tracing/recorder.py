"""Writes the ledger's traces, in the same commits as the leases and outcomes that they describe."""

import time
from collections.abc import Iterable
from typing import Any, TypedDict

from pilotage.ledger.records import Changes, Outcome
from pilotage.ledger.store import Ledger
from pilotage.patterns import syntax
from pilotage.traces import trace as traces
from pilotage.traces.states import EDITED, FOUND, MADE, digest
from pilotage.traces.trace import Basis, Trace
from pilotage.wire import messages as m

_CLOCK_SLACK = 10**9  # Nanoseconds, for attempts whose times format 1 recorded.
_FILES = ("inputs", "outputs", "scripts", "folders")


class Begun(TypedDict, total=False):
    """An attempt that has not said what it wrote. Times are nanoseconds since 1970."""

    stamp: str
    basis: list[str]
    outputs: list[str]
    shared: list[str]
    why: str
    leased: int
    epoch: int
    first: int  # When the first attempt with this stamp and basis was leased.
    unreported: list[Any]  # As in `Orders`, for earlier attempts.
    versions: list[str]  # To be kept, since it only makes its temporary files again.
    repeats: bool  # An input changed under the attempt before.
    unshared: bool  # It runs on a node that shares no files, so the dispatcher looks at them.
    staged: m.Observed  # What the dispatcher saw when that node was sent its inputs.


def has_files(extra: m.Extra) -> bool:
    return any(name in extra for name in _FILES)


def make_trace(begun: Begun, observed: m.Observed | None, outcome: Outcome) -> Trace:
    rows = observed["outputs"] if observed else []
    shared = begun.get("shared", ())
    declared = any(pattern not in shared for pattern in begun["outputs"])
    result = traces.result_of(outcome.job, outcome.attempt, outcome.result, declares=declared)
    trace = Trace(
        stamp=begun["stamp"],
        basis=begun["basis"],
        inputs=observed["inputs"] if observed else {},
        declared=begun["outputs"],
        outputs={path: state for path, pattern, _, state in rows},
        unsure=[path for path, pattern, origin, _ in rows if pattern in shared and origin == FOUND],
        edited=[path for path, _, origin, _ in rows if origin == EDITED],
        result=result,
        versions=[],
    )
    content, work = traces.versions_of(trace)
    trace["versions"] = [
        content,
        work if declared and not shared else digest(outcome.job, outcome.attempt),
    ]
    trace["versions"] = begun.get("versions", trace["versions"])
    return trace


class Recorder:
    def __init__(self, ledger: Ledger, epoch: int, temporary: bool) -> None:
        self._ledger, self._epoch, self._temporary = ledger, epoch, temporary
        self.begun: dict[int, Begun] = ledger.traces.begun()
        self.shared = ledger.traces.shared()
        self.last_of_format_1 = int(ledger.fact("format 1") or 0)
        # The job that last began to write each output, while it has not reported.
        self.writers = {each: job for job, begun in self.begun.items() for each in begun["outputs"]}

    def is_traced(self, spec: m.Spec, extra: m.Extra | None) -> bool:
        if spec.planned or not extra or "why" in extra:
            return spec.planned or bool(extra)
        return has_files(extra) or (not self._temporary and ("needs" in extra or "after" in extra))

    def ids(self, keys: Iterable[str]) -> list[int]:
        wanted = list(map(bytes.fromhex, keys))
        found = self._ledger.ids(wanted)
        return [found[key] for key in wanted if key in found]

    def basis(self, extra: m.Extra) -> Basis:
        def versions(*kinds: Any) -> list[traces.Versions]:
            jobs = self.ids(key for kind in kinds for key in extra.get(kind, ()))  # type: ignore[attr-defined]
            found = self._ledger.traces.versions(jobs) if jobs else {}
            return [found.get(job) or traces.Versions("", "") for job in jobs]

        always = traces.combine(
            [each.content for each in versions("needs", "uses")],
            [each.work for each in versions("after")],
        )
        return Basis(always, traces.combine((), [each.content for each in versions("reads")]))

    def start(self, spec: m.Spec, extra: m.Extra) -> Begun:
        begun = Begun(stamp=extra.get("stamp", ""), basis=list(self.basis(extra)))
        begun["outputs"] = extra.get("outputs", [])
        if shared := self.shared_outputs(spec, extra):
            begun["shared"] = shared
        return begun

    def shared_outputs(self, spec: m.Spec, extra: m.Extra) -> list[str]:
        """A script learns that an output is shared only from its second call, so that is kept."""
        if spec.planned:
            return extra.get("shared", [])
        for pattern in set(extra.get("shared", ())) - self.shared:
            self.shared.add(pattern)
            with self._ledger.writing():
                self._ledger.traces.share(pattern)
        return [pattern for pattern in extra.get("outputs", ()) if pattern in self.shared]

    # --- Leases

    def lease(self, job: int, attempt: int, spec: m.Spec, extra: m.Extra, shared: bool) -> None:
        """Record the attempt, and add to `extra` what the node needs for a clean start."""
        begun, before = self.start(spec, extra), self.begun.get(job)
        begun["first"] = begun["leased"] = time.time_ns()
        begun["epoch"] = self._epoch
        if why := extra.pop("why", "") or (before or {}).get("why", ""):
            begun["why"] = why
        if before and (before["stamp"], before["basis"]) == (begun["stamp"], begun["basis"]):
            begun["first"] = before["first"]
            if before.get("repeats"):
                begun["repeats"] = True
        old = self._ledger.traces.of([job]).get(job) if attempt > 1 else None
        if why == m.REMADE and (versions := (old or before or {}).get("versions")):
            begun["versions"] = versions
        if window := self._unreported(job, begun, is_old=attempt > 1 and not (old or before)):
            begun["unreported"] = window
        if has_files(extra) and not shared:
            begun["unshared"] = True
        self.begun[job] = begun
        self.writers.update(dict.fromkeys(begun["outputs"], job))
        with self._ledger.writing():
            self._ledger.traces.begin(job, begun)
            if old:
                self._ledger.traces.remove(job)
        if has_files(extra) and shared:
            self.complete(job, attempt, spec, extra, old)

    def complete(
        self, job: int, attempt: int, spec: m.Spec, extra: m.Extra, old: Trace | None = None
    ) -> None:
        begun = self.begun[job]
        shared = extra["shared"] = begun.get("shared", [])
        orders = extra["orders"] = m.Orders(planned=spec.planned, basis="".join(begun["basis"]))
        store = self._ledger.traces
        rows = {
            row.path: row
            for pattern in begun["outputs"]
            if pattern not in shared
            for row in store.under(pattern, syntax.literal(pattern))
            # Later jobs may have put their own files into this one's folder.
            if row.job == job or row.path == pattern or pattern not in extra.get("replaced", ())
        }
        if old and old["declared"] != begun["outputs"]:
            now = [each.split("/") for each in begun["outputs"] if each not in shared]
            still = [p for p in old["outputs"] if any(syntax.covers(n, p.split("/")) for n in now)]
            rows.update({row.path: row for row in store.at(still) if row.job == job})
        if rows:
            orders["earlier"] = [
                [row.path, row.origin, row.state, row.step == spec.step and row.origin == MADE]
                for row in rows.values()
            ]
        if rows or attempt > 1:
            orders["again"] = True
        if "unreported" in begun:
            orders["unreported"] = begun["unreported"]
        if spec.checkpoints and begun["first"] < begun["leased"]:
            orders["resume"] = begun["first"]
        if begun.get("repeats"):
            orders["final"] = True

    def _unreported(self, job: int, begun: Begun, is_old: bool) -> list[Any] | None:
        own = [each for each in begun["outputs"] if each not in begun.get("shared", ())]
        earlier = {job, *(self.writers[each] for each in own if each in self.writers)}
        windows = [self.begun.get(each, {}).get("unreported") for each in earlier]
        if own and is_old and job <= self.last_of_format_1:
            windows.append(self.when_it_ran(job))
        return _span(windows) if own else None

    def when_it_ran(self, job: int) -> list[Any] | None:
        """By the times of a job's last attempt, which are all that format 1 recorded."""
        if not (last := self._ledger.last_attempt(job)):
            return None
        start, end = 1000 * last.start, 1000 * (last.start + last.duration)
        return [start - _CLOCK_SLACK, end + _CLOCK_SLACK, True]

    def note_staged(self, job: int, observed: m.Observed) -> None:
        self.begun[job]["staged"] = observed
        with self._ledger.writing():
            self._ledger.traces.begin(job, self.begun[job])

    # --- Outcomes

    def record(self, changes: Changes) -> list[str]:
        """Take the files out of the outcomes' details, and return what the user should be told."""
        notes = []
        for outcome in changes.outcomes if self.begun else ():
            if outcome.worker is not None and outcome.job in self.begun:
                with self._ledger.writing():
                    notes += self._record(outcome, self.begun[outcome.job])
            elif outcome.detail:
                outcome.detail.pop("observed", None)
        return notes

    def _record(self, outcome: Outcome, begun: Begun) -> list[str]:
        job, store = outcome.job, self._ledger.traces
        observed = outcome.detail.pop("observed", None) if outcome.detail else None
        if "why" in begun:
            outcome.detail = {**(outcome.detail or {}), "why": begun["why"]}
        if observed:
            store.note_files(job, observed["cleared"], observed["outputs"])
            begun.pop("unreported", None)
        elif begun["outputs"] and not begun.get("unshared") and outcome.verdict != m.DONE:
            begun["unreported"] = (
                _span([begun.get("unreported"), self._window(outcome, begun)]) or []
            )
        seen = observed or begun.pop("staged", None)
        if outcome.verdict == m.DONE:
            store.store(job, make_trace(begun, seen, outcome))
            store.end(job)
            for pattern in self.begun.pop(job)["outputs"]:
                self.writers.pop(pattern, None)
        else:
            if (outcome.detail or {}).get("cause") == "changed":
                begun["repeats"], begun["why"] = True, (outcome.detail or {})["summary"]
            store.begin(job, begun)
        return seen["notes"] if seen else []

    def _window(self, outcome: Outcome, begun: Begun) -> list[Any]:
        if outcome.start:  # The worker saw it end.
            start = min(begun["leased"], 1000 * outcome.start)
            return [start, max(start, 1000 * (outcome.start + outcome.duration)) + 10**8, True]
        if begun["epoch"] == self._epoch:
            return [begun["leased"], time.time_ns(), True]
        return [begun["leased"], begun["leased"], False]


def _span(windows: list[list[Any] | None]) -> list[Any] | None:
    if not (found := [each for each in windows if each]):
        return None
    return [min(w[0] for w in found), max(w[1] for w in found), all(w[2] for w in found)]
