"""The jobs whose files a reader needs, but which may be removed, or changed by a later job."""

from collections import defaultdict
from collections.abc import Iterable

from pilotage.dispatch.tracing.recorder import Recorder
from pilotage.ledger.definitions import Definitions
from pilotage.ledger.store import Ledger
from pilotage.patterns import syntax
from pilotage.patterns.claims import Claims
from pilotage.traces.states import Listing, State
from pilotage.wire import messages as m


class Makers:
    """For all the readers that have the same `consumes` and `reads`."""

    def __init__(
        self, reader: m.Extra, ledger: Ledger, definitions: Definitions, recorder: Recorder
    ) -> None:
        self._ledger, self._definitions, self._recorder = ledger, definitions, recorder
        store, extras = ledger.traces, self._jobs(reader["consumes"])
        gone = [job for job, extra in extras.items() if "temporary" in extra or "replaced" in extra]
        # Those that are being run again, or have failed at it.
        self.unsettled = [job for job, row in ledger.by_ids(gone).items() if row.state != m.DONE]
        self.files: set[str] = set()
        self._temporary: dict[int, Listing] = {}
        self._taken: dict[int, Listing] = {}  # What later jobs have changed.
        self._lasting: Claims[tuple[int, str, State, bool]] = Claims()  # With whether it is taken.
        self._shared: dict[int, Listing] = {}  # What may be theirs in a shared output.
        passed_on = self._passed_on(reader)
        for job, trace in store.of(gone).items():
            self.files.update(trace["outputs"])
            left = {p: state for p, state in trace["outputs"].items() if (job, p) not in passed_on}
            own = {path: left[path] for path in left.keys() - trace["unsure"]}
            if "temporary" in extras[job]:
                self._temporary[job] = own
                continue
            # A file that only a person changed is kept.
            taken = own.keys() & {*store.taken(job, trace), *extras[job]["replaced"]}
            self._taken[job] = {path: own[path] for path in taken}
            for path, state in own.items():
                self._lasting.add(syntax.escape(path), (job, path, state, path in taken))
            self._shared[job] = {path: left[path] for path in left.keys() - own}

    def needed_by(self, reader: m.Extra, *, has_run: bool) -> dict[int, Listing]:
        """Each of these jobs has to run again first, unless these files are as it left them."""
        if "inherits" not in reader:
            return self._temporary | self._taken
        # Its neighbours may each change a file of their own in the same folder.
        needed: dict[int, Listing] = defaultdict(dict)
        for pattern in (*reader["inherits"], *reader.get("inputs", ())):
            for _, (job, path, state, is_taken) in self._lasting.overlapping(pattern):
                if is_taken or pattern in reader["inherits"]:
                    needed[job][path] = state
        for path in filter(None, map(syntax.literal, reader["inherits"] if has_run else ())):
            for job in self._ledger.traces.shared.likely_authors(path, self._shared):
                if path in self._shared[job]:
                    needed[job][path] = self._shared[job][path]
        return self._temporary | needed

    def _passed_on(self, reader: m.Extra) -> set[tuple[int, str]]:
        """Of several jobs that change one file in turn, the reader needs the last one's version."""
        jobs = self._jobs(reader.get("reads", ()))
        heirs = {job: extra for job, extra in jobs.items() if "inherits" in extra}
        return {
            (earlier, path)
            for job, trace in self._ledger.traces.of(list(heirs)).items()
            for earlier in self._jobs(heirs[job].get("reads", ()))
            for path in trace["outputs"]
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
