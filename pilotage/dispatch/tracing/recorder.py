"""Writes the ledger's traces, in the same commits as the leases and outcomes that they describe."""

from collections.abc import Callable, Iterable
from typing import Any, TypedDict

from pilotage.dispatch.tracing.rewrites import Rewrites
from pilotage.ledger.records import Changes, Outcome
from pilotage.ledger.shared import OUTDATED, RULED_OUT
from pilotage.ledger.store import Ledger
from pilotage.ledger.traces import Written
from pilotage.patterns import syntax
from pilotage.patterns.claims import Claims
from pilotage.traces import trace as traces
from pilotage.traces.states import BROUGHT, EDITED, FOUND, MADE, digest
from pilotage.traces.trace import Basis, Trace
from pilotage.wire import messages as m

_CLOCK_SLACK = 10**9  # Nanoseconds, for attempts whose times format 1 recorded.
_OTHER_RESULT = (
    "Job {job} was run again for its freed result, and gave another one, which is kept from now "
    "on. Jobs that took the earlier result are repeated when they are next submitted."
)
_FILES = ("inputs", "outputs", "scripts", "folders")


class Remake(TypedDict):
    """What a job had left before, as its other readers know it."""

    versions: list[str]
    proofs: list[str]
    planned: bool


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
    previous: int  # When the attempt before it was, if that had the same stamp and basis.
    unreported: list[list[Any]]  # As in `Orders`, for earlier attempts.
    noticed: int  # When the last of those was known to be dead.
    former: list[str]  # Outputs that earlier attempts declared, and this one does not.
    handed_on: list[str]  # Outputs that another job has begun to write since.
    remakes: Remake  # It runs only because a reader needs files, or a result, that are gone.
    left_as: int  # What the files of earlier attempts count as, in `ledger.shared`.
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
        contents=observed["contents"] if observed else "",
        versions=[],
    )
    content, work = traces.versions_of(trace)
    trace["versions"] = [
        content,
        work if declared and not shared else digest(outcome.job, outcome.attempt),
    ]
    return trace


def _proofs(trace: Trace) -> list[str]:
    """Two attempts left the same outputs if they have one of these in common."""
    return [each for each in (trace["contents"], traces.versions_of(trace).content) if each]


class _DroppedFiles:
    """What dropped jobs wrote. A step that was renamed may declare it under another pattern."""

    def __init__(self, jobs: dict[str, int]) -> None:
        self.jobs = set(jobs.values())
        self._paths: Claims[str] = Claims()
        for path in jobs:
            self._paths.add(syntax.escape(path), path)

    def near(self, patterns: list[str]) -> list[str]:
        return [path for each in patterns for _, path in self._paths.overlapping(each)]


class Recorder:
    def __init__(
        self, ledger: Ledger, epoch: int, temporary: bool, clock: Callable[[], int]
    ) -> None:
        """`clock` gives nanoseconds since 1970."""
        self._clock = clock
        self._ledger, self._epoch, self._temporary = ledger, epoch, temporary
        self.begun: dict[int, Begun] = ledger.traces.begun()
        self.shared = ledger.traces.shared.patterns()
        self.last_of_format_1 = int(ledger.fact("format 1") or 0)
        # The job that last began to write each output, while it has not reported.
        self.writers = {
            pattern: job
            for job, begun in self.begun.items()
            for pattern in begun["outputs"]
            if pattern not in begun.get("handed_on", ())
        }
        self._dropped: _DroppedFiles | None = None  # Read when it is first needed.
        self._renewed: set[int] | None = None  # Since a remade job last gave other bytes.
        self._rewrites = Rewrites()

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

    def of_group(self, members: Iterable[str], trace: Trace) -> Trace:
        """The group's trace, with the versions that its members have now."""
        found = self._ledger.traces.versions(self.ids(members))
        trace["versions"] = list(traces.of_group(list(found.values())))
        return trace

    def _renew_groups(self, keys: Iterable[str], renewed: set[int]) -> None:
        """A group gets its versions before any of its members is made again."""
        jobs = [job for job in self.ids(keys) if job not in renewed]
        renewed.update(jobs)
        rows = self._ledger.by_ids(jobs).values()
        groups = {r.id: r.extra["reads"] for r in rows if r.extra and r.extra.keys() == {"reads"}}
        for job, trace in self._ledger.traces.of(list(groups)).items():
            self._renew_groups(groups[job], renewed)
            with self._ledger.writing():
                self._ledger.traces.store(job, self.of_group(groups[job], trace))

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
                self._ledger.traces.shared.share(pattern)
        return [pattern for pattern in extra.get("outputs", ()) if pattern in self.shared]

    # --- Leases

    def lease(self, job: int, attempt: int, spec: m.Spec, extra: m.Extra, shared: bool) -> None:
        """Record the attempt, and add to `extra` what the node needs for a clean start."""
        if self._renewed is not None and "consumes" in extra:
            self._renew_groups(extra["consumes"], self._renewed)
        begun, before = self.start(spec, extra), self.begun.get(job)
        begun["first"] = begun["leased"] = self._clock()
        begun["epoch"] = self._epoch
        if why := extra.pop("why", "") or (before or {}).get("why", ""):
            begun["why"] = why
        old = self._ledger.traces.of([job]).get(job) if attempt > 1 else None
        if why == m.REMADE and old:
            begun["remakes"] = Remake(
                versions=old["versions"], proofs=_proofs(old), planned=spec.planned
            )
        elif why == m.REMADE and not spec.planned:  # It has no files or dependencies, so no trace.
            for each in self._ledger.traces.versions([job]).values():
                begun["remakes"] = Remake(versions=list(each), proofs=[each.content], planned=False)
        if spec.planned and ("replaced" in extra or "inherits" in extra):
            remakes = extra.get("replaced", []) if why == m.REMADE else []
            self._rewrites.begin(job, remakes, extra.get("inherits", []))
        declared = old["declared"] if old else []
        if before:
            _carry_on(begun, before)
            declared = [*declared, *before["outputs"], *before.get("former", ())]
        if (old or before) and why != m.REMADE:
            begun["left_as"] = RULED_OUT if _is_unchanged(begun, before) else OUTDATED
        if declared and (former := sorted(set(declared) - set(begun["outputs"]))):
            begun["former"] = former
        if windows := self._unreported(job, begun, is_old=attempt > 1 and not (old or before)):
            begun["unreported"] = windows
            begun["noticed"] = (before or {}).get("noticed", begun["leased"])
        if has_files(extra) and not shared:
            begun["unshared"] = True
        for pattern in before["outputs"] if before else ():
            if self.writers.get(pattern) == job:
                del self.writers[pattern]
        self.begun[job] = begun
        self.writers.update(dict.fromkeys(begun["outputs"], job))
        with self._ledger.writing():
            self._ledger.traces.begin(job, begun)
            if old:
                self._ledger.traces.remove(job)
            if "left_as" in begun and not (spec.checkpoints and "previous" in begun):
                self._ledger.traces.shared.start_over(job, begun["left_as"])
        if has_files(extra) and shared:
            self.complete(job, attempt, spec, extra)

    def complete(self, job: int, attempt: int, spec: m.Spec, extra: m.Extra) -> None:
        """Add the orders for a clean start to `extra`."""
        begun = self.begun[job]
        extra["shared"] = begun.get("shared", [])
        orders = extra["orders"] = m.Orders(planned=spec.planned, basis="".join(begun["basis"]))
        if rows := self._written_before(job, spec, extra):
            orders["earlier"] = [
                [r.path, r.origin, r.state, r.step == spec.step and r.origin in (MADE, BROUGHT)]
                for r in rows
            ]
        if rows or attempt > 1:
            orders["again"] = True
        if "unreported" in begun:
            orders["unreported"], orders["noticed"] = begun["unreported"], begun.get("noticed", 0)
        if spec.checkpoints and "previous" in begun:
            orders["resume"] = [begun["first"], begun["previous"]]
        if begun.get("repeats"):
            orders["final"] = True

    def _written_before(self, job: int, spec: m.Spec, extra: m.Extra) -> list[Written]:
        """The files that jobs have left in the outputs that this job has to itself."""
        begun, store = self.begun[job], self._ledger.traces
        own = [each for each in begun["outputs"] if each not in extra["shared"]]
        rows = {
            row.path: row
            for pattern in own
            for row in store.under(pattern, syntax.literal(pattern))
            # Later jobs may have put their own files into this one's folder.
            if row.job == job or row.path == pattern or pattern not in extra.get("replaced", ())
        }
        # Other files were written for another pattern, and count if these patterns cover them.
        others = [
            row
            for pattern in begun.get("former", ())
            for row in store.under(pattern, syntax.literal(pattern))
            if row.job == job
        ]
        if spec.planned and own:
            dropped = self._dropped = self._dropped or _DroppedFiles(store.of_dropped_jobs())
            if dropped.jobs:
                others += [row for row in store.at(dropped.near(own)) if row.job in dropped.jobs]
        for row in others:
            if any(syntax.covers(each.rstrip("/").split("/"), row.path.split("/")) for each in own):
                rows[row.path] = row
        return list(rows.values())

    def _unreported(self, job: int, begun: Begun, is_old: bool) -> list[list[Any]]:
        """When attempts ran that may have left files in these outputs without saying so."""
        own = [each for each in begun["outputs"] if each not in begun.get("shared", ())]
        if not begun["outputs"]:
            return []
        windows = list(self.begun.get(job, {}).get("unreported", ()))
        for pattern in own:
            other = self.writers.get(pattern, job)
            if other != job and (theirs := self.begun.get(other)):
                windows += theirs.get("unreported", ())
                theirs.setdefault("handed_on", []).append(pattern)
                with self._ledger.writing():
                    self._ledger.traces.begin(other, theirs)
        if is_old and own and job <= self.last_of_format_1 and (window := self.when_it_ran(job)):
            windows.append(window)
        return _in_order(windows)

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
        if self._dropped and any(
            row.state == m.DROPPED or job in self._dropped.jobs for job, row in changes.jobs.items()
        ):
            self._dropped = None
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
            self._note_files(job, observed)
            begun.pop("unreported", None)
        elif begun["outputs"] and not begun.get("unshared") and outcome.verdict != m.DONE:
            windows = [*begun.get("unreported", ()), self._window(outcome, begun)]
            begun["unreported"], begun["noticed"] = _in_order(windows), self._clock()
        seen = observed or begun.pop("staged", None)
        notes = seen["notes"] if seen else []
        if outcome.verdict == m.DONE:
            trace = make_trace(begun, seen, outcome)
            if "remakes" in begun:
                notes = notes + self._keep_versions(outcome, trace, begun["remakes"])
            if self._rewrites.end(job, trace):
                store.store(job, trace)
            store.end(job)
            for pattern in self.begun.pop(job)["outputs"]:
                if self.writers.get(pattern) == job:
                    del self.writers[pattern]
        else:
            self._rewrites.end(job, None)
            if (outcome.detail or {}).get("cause") == "changed":
                begun["repeats"], begun["why"] = True, (outcome.detail or {})["summary"]
            store.begin(job, begun)
        return notes

    def _note_files(self, job: int, observed: m.Observed) -> None:
        store, begun = self._ledger.traces, self.begun[job]
        store.note_files(job, observed["cleared"], observed["outputs"])
        store.doubt(observed["doubtful"])
        if killed := observed.get("killed"):
            store.shared.add(job, killed, begun.get("left_as", OUTDATED))
        if changed := observed.get("changed"):
            store.shared.note(job, changed, begun["leased"])
        # A script's second call with one of these outputs may have come while the job ran.
        for pattern in self.shared.intersection(begun["outputs"]):
            if pattern not in begun.get("shared", ()):
                store.shared.share(pattern)

    def _keep_versions(self, outcome: Outcome, trace: Trace, old: Remake) -> list[str]:
        """What is remade as it was before reruns nothing. Other bytes outdate its readers."""
        if not set(old["proofs"]).isdisjoint(_proofs(trace)):
            trace["versions"] = old["versions"]
            return []
        trace["versions"][1] = old["versions"][1]
        self._renewed = set()
        if old["planned"]:
            return []
        outcome.detail = {**(outcome.detail or {}), "varies": True}
        return [_OTHER_RESULT.format(job=outcome.job)]

    def _window(self, outcome: Outcome, begun: Begun) -> list[Any]:
        if outcome.start:  # The worker saw it end.
            start = min(begun["leased"], 1000 * outcome.start)
            return [start, max(start, 1000 * (outcome.start + outcome.duration)) + 10**8, True]
        if begun["epoch"] == self._epoch:
            return [begun["leased"], self._clock(), True]
        return [begun["leased"], begun["leased"], False]


def _carry_on(begun: Begun, before: Begun) -> None:
    """Take over what still holds from an attempt that did not succeed."""
    if (before["stamp"], before["basis"]) != (begun["stamp"], begun["basis"]):
        return
    begun["first"], begun["previous"] = before["first"], before["leased"]
    if before.get("repeats"):
        begun["repeats"] = True
    elif "remakes" in before and before["epoch"] == begun["epoch"]:
        # Between two runs its inputs may have changed, and then so may its files.
        begun["remakes"] = before["remakes"]


def _is_unchanged(begun: Begun, before: Begun | None) -> bool:
    """Whether the attempt surely does just what the one before it did."""
    if before is None:
        return begun.get("why") == m.REPEATED
    is_retry = "previous" in begun and before["epoch"] == begun["epoch"]
    # Files of still earlier attempts may be waiting to be reported.
    has_older = before.get("left_as") == OUTDATED and "unreported" in before
    return is_retry and not begun.get("repeats") and not has_older


def _in_order(windows: list[list[Any]]) -> list[list[Any]]:
    return [list(each) for each in sorted(set(map(tuple, windows)))]
