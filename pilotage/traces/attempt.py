"""The files of one attempt: clears old outputs, notes the inputs, and reports what was written.

It runs in the job's process, or in the dispatcher for a node that shares no files.
"""

import contextlib
import os
import time
from collections.abc import Callable, Collection
from typing import Any, Optional

from pilotage.patterns import syntax
from pilotage.patterns.claims import Claims, claims_of
from pilotage.traces import judge, states
from pilotage.traces.aside import SetAside
from pilotage.traces.clearing import CleanStart
from pilotage.traces.outputs import NewLinks, OutputWatch, is_since, is_unchanged
from pilotage.traces.states import (
    BROUGHT,
    EDITED,
    FOLDER,
    FOUND,
    MADE,
    OVERWRITTEN,
    WHOLE,
    Listing,
    State,
    Survey,
)
from pilotage.traces.trace import Inputs
from pilotage.wire.messages import DONE, INTERRUPTED, Detail, Extra, Observed, nothing_observed

_MOST_LISTED = 100_000  # Files of one output. Their list has to fit in a message.
_SLOW = 0.005  # Seconds. An input that takes longer to list is not listed for every job,
_PATIENCE = 20  # but only after this many times as long.

# For such inputs: until when each summary is used. It holds no digest of contents, so if the files
# change meanwhile, the job is outdated, even if they are changed back.
_recent: dict[tuple[str, str, str], tuple[float, states.Summary]] = {}


class Attempt:
    def __init__(self, directory: str, run: str, job: int, attempt: int, extra: Extra) -> None:
        self._directory, self._run, self._extra = directory, run, extra
        self._orders = extra.get("orders", {})
        self._shared = extra.get("shared", [])
        self._outputs = [syntax.tidy(each, directory) for each in extra.get("outputs", ())]
        self._survey = Survey(directory, run, recalls="resume" not in self._orders)
        self.observed = nothing_observed()
        aside = SetAside(self._survey.finder, run, job, attempt)
        self._clean = CleanStart(aside, extra, self._outputs, self.observed)
        self._listings: dict[str, Listing] = {}
        self._inputs: Inputs = {}
        self._watch: Optional[OutputWatch] = None
        self._began = 0  # Stays 0 if the job runs on a node that shares no files.
        self._changed: Optional[str] = None  # An input that changed while the job ran.
        self.made_folders: list[str] = []

    @property
    def ignored(self) -> Optional[Claims[None]]:
        blob = self._extra.get("ignored")
        return states.ignored_in(os.path.join(self._run, "blobs", blob)) if blob else None

    def begin(self, *, local: bool, watch: bool = True) -> None:
        """Raises OSError if an old output cannot be moved."""
        finder = self._survey.finder
        for folder in ("", *self._extra.get("folders", ())):
            finder.refresh(folder)
        if self._orders.get("earlier") or self._orders.get("unreported"):
            changed = self._inputs_changed() if "resume" in self._orders else None
            self._clean.clear(self._survey, changed)
            self._survey = Survey(self._directory, self._run, recalls=True)
        for pattern in judge.read_patterns(self._extra):
            self._note_input(pattern)
        self.observed["inputs"] = self._inputs
        if not watch:
            self._clean.say_where()
        else:
            self._began = time.time_ns()
            self._watch = OutputWatch(self._survey, self._outputs, self._shared, local)

    def unmatched(self) -> Optional[str]:
        """An input that matches nothing."""
        for pattern in self._extra.get("inputs", ()):
            if not self._inputs[pattern] and not self._survey.finder.matches(pattern):
                return syntax.literal(pattern) or pattern
        return None

    def _note_input(self, pattern: str) -> None:
        began, whole = time.monotonic(), "consumes" in self._extra or "later" in self._extra
        key = (
            self._directory,
            pattern,
            self._orders.get("basis", "") + self._extra.get("ignored", ""),
        )
        until, summary = _recent.get(key, (0.0, []))
        if began < until and not whole and not self._writes_into(pattern):
            self._inputs[pattern] = summary
            return
        listing = self._listings[pattern] = self._survey.listing(pattern, self.ignored)
        recorded = self._inputs[pattern] = self._survey.record(listing, whole=whole)
        took = time.monotonic() - began
        if took > _SLOW and isinstance(recorded, list):
            _recent[key] = time.monotonic() + _PATIENCE * took, [*recorded[:3], ""]

    def _writes_into(self, pattern: str) -> bool:
        """Whether the job's own outputs may have to be told from this input's files."""
        claims = claims_of(self._outputs)
        return any(True for _ in claims.overlapping(pattern)) and not self._extra.get("ignored")

    def _inputs_changed(self) -> int:
        """When an input was last written, replaced or linked anew. Its own outputs do not count."""
        outputs, times = [each.rstrip("/").split("/") for each in self._outputs], [0]
        for pattern in judge.read_patterns(self._extra):
            for path in self._survey.listing(pattern, self.ignored):
                if not any(syntax.covers(output, path.split("/")) for output in outputs):
                    with contextlib.suppress(OSError):
                        times.append(_last_change(self._survey.finder.absolute(path)))
        return max(times)

    def make_folders(self, left_to_job: Callable[[], Collection[str]]) -> None:
        """Make the folders in which the outputs will lie, up to any that the job makes itself."""
        for pattern in self._outputs:
            folder, missing = _fixed_folder(pattern), []
            while folder not in ("", "/") and not self._survey.finder.status(folder):
                missing.append(folder)
                folder = os.path.dirname(folder)
            its_own = left_to_job() if missing else ()
            for folder in reversed(missing):
                if folder in its_own:
                    break
                with contextlib.suppress(OSError):  # The job's own error will say more.
                    os.mkdir(self._survey.finder.absolute(folder))
                    self.made_folders.append(self._survey.finder.absolute(folder))

    # --- The end

    def end(self) -> tuple[list[str], Optional[str]]:
        """The paths that the outputs match, and the first output that matches nothing."""
        watch = self._watch
        assert watch is not None
        watch.stop()
        survey = self._survey = Survey(self._directory, self._run)
        matched: dict[str, None] = {}
        rows: dict[str, list[Any]] = {}
        missing = None
        for pattern in self._outputs:
            matches, listing = watch.after(survey, pattern)
            if not matches and missing is None:
                missing = pattern
            origins = self._outputs_among(listing, pattern, matches)
            is_named = syntax.literal(pattern) is not None
            paths = (each.rstrip("/") for each in sorted(matches))
            matched.update(dict.fromkeys(each for each in paths if is_named or each in origins))
            own = {path: listing[path] for path in origins}
            for path, state in own.items():
                if origins[path] == FOUND and states.is_link(state):  # The job wrote through it.
                    own[path] = survey.state(path) or state
            for path, state in survey.completed(own).items():
                rows.setdefault(path, [path, pattern, origins[path], state])
        self.observed["outputs"] = list(rows.values())
        if "temporary" in self._extra or "replaced" in self._extra:
            kept = {path: row[3] for path, row in rows.items() if row[2] != FOUND}
            self.observed["contents"] = survey.contents(kept)
        self._leave_out(set(rows))
        self._changed, is_one_gone = self._look_at_inputs()
        # What `gzip` or `mv` has made of an input is all that is left of it.
        for row in rows.values() if is_one_gone else ():
            if row[2] == BROUGHT and "reads" not in self._extra:
                row[2] = EDITED
            elif row[2] == MADE and row[3] is not FOLDER:
                row[2] = BROUGHT
        return list(matched), missing

    def _outputs_among(self, listing: Listing, pattern: str, matches: list[str]) -> dict[str, str]:
        """Those of the files that a pattern covers which count as the job's, with their origins."""
        assert self._watch is not None
        named, inputs = syntax.literal(pattern), self._extra.get("inputs", ())
        links = NewLinks(self._survey, self._began, self._watch.before)
        origins = {}
        for path, state in listing.items():
            origin = self._origin(path, state, named)
            is_new = origin != FOUND and not (self._began and path != named and links.lead_to(path))
            if pattern in self._shared and origin == FOUND and state is not FOLDER:
                # `cp -p` and `tar` may write a file again, and give it the time that it had.
                is_new = self._watch.before.get(path, state)[2] != state[2]
            if is_new or path == named:
                origins[path] = origin
            if is_new and pattern in self._shared and path != named and state is not FOLDER:
                is_edited = origin == EDITED and syntax.escape(path) in inputs
                self.observed["changed"] += [] if is_edited else [[path, state[1]]]
        if not origins:  # It wrote nothing, so it stands for the files that are there.
            paths = (each.rstrip("/") for each in matches)
            return {
                p: EDITED if self._reads(p, listing[p]) else FOUND for p in paths if p in listing
            }
        is_file = len(listing) == 1 and listing.get(named or "", FOLDER) is not FOLDER
        if pattern in self._shared and not is_file:  # What changed may be another job's.
            origins = {
                path: EDITED if origin == EDITED and syntax.escape(path) in inputs else FOUND
                for path, origin in origins.items()
            }
        if len(origins) > _MOST_LISTED:
            tops = [each for each in matches[:_MOST_LISTED] if each in origins]
            return {
                path: WHOLE if origins[path] == MADE and listing[path] is FOLDER else origins[path]
                for path in tops
            }
        return origins

    def _reads(self, path: str, state: State) -> bool:
        return state is not FOLDER and judge.is_read(self._extra, path)

    def expect(self, paths: list[str], staged: Observed) -> None:
        """These files are about to be installed, for an attempt on an unshared node."""
        self.observed.update(staged)
        self._inputs = staged["inputs"]
        self._listings = {p: each for p, each in self._inputs.items() if isinstance(each, dict)}
        self._watch = OutputWatch(self._survey, self._outputs, self._shared, False, paths)

    def _origin(self, path: str, state: State, named: Optional[str]) -> str:
        assert self._watch is not None
        before = self._watch.before.get(path)
        if path in self._clean.resumed:
            return self._clean.resumed[path]
        if before is None:
            if state is FOLDER:
                return WHOLE if path.endswith("/.git") else MADE
            return MADE if states.is_link(state) or is_since(state[1], self._began) else BROUGHT
        if self._reads(path, state):
            return EDITED if path == named or not is_unchanged(before, state) else FOUND
        return FOUND if is_unchanged(before, state) else OVERWRITTEN

    def _leave_out(self, written: set[str]) -> None:
        """What a job writes is no input of its own."""
        for pattern, listing in self._listings.items():
            if (rest := states.without(listing, written)) is not listing:
                self._listings[pattern] = rest
                recorded = self._inputs[pattern]
                self._inputs[pattern] = (
                    states.without(recorded, written)
                    if isinstance(recorded, dict)
                    else self._survey.record(rest)
                )
        for script in self._extra.get("scripts", ()):
            if not self._inputs[script]:  # The command may have built the program that it runs.
                listing = states.without(self._survey.listing(script), written)
                self._inputs[script] = self._survey.record(listing)

    def _look_at_inputs(self) -> tuple[Optional[str], bool]:
        """A file that was changed while the job may have been reading it, and whether one is gone.

        New and deleted files are no change, and neither is one in a folder that the job works in: a
        job often leaves an index beside its input, or compresses it, or adds to a log.
        """
        changed, is_one_gone = None, False
        for pattern, recorded in self._inputs.items():
            counts = pattern != "." and not self._works_in(pattern)
            listing = recorded if isinstance(recorded, dict) else self._listings.get(pattern, {})
            for path, state in listing.items():
                if (now := self._survey.state(path)) is None:
                    is_one_gone = True
                elif counts and not changed and not self._survey.current(path, state, now):
                    changed = path
        return changed, is_one_gone

    def _works_in(self, pattern: str) -> bool:
        return any(output.startswith(pattern + "/") for output in self._outputs)

    def put_back(self) -> None:
        """Call this last, however the attempt has ended."""
        self._clean.put_back(self._survey)

    def conclude(self, detail: Detail) -> tuple[str, Detail]:
        """The verdict on an attempt that has done its work, and its detail with the files."""
        detail["observed"] = self.observed
        if (path := self._changed) and not self._orders.get("final"):
            detail["cause"], detail["summary"] = "changed", f"{path} changed while the job ran"
            return INTERRUPTED, detail
        if path:
            self.observed["notes"].append(
                f"{path} changed again while a job read it, so the next run repeats that job. If "
                "the job itself changes the file, add it to the job's outputs too."
            )
        if self._orders.get("again"):
            self._clean.discard({row[0] for row in self.observed["outputs"]})
        return DONE, detail

    def arrays(self) -> dict[str, list[str]]:
        """The values of `${inputs[@]}` and `${outputs[@]}`. An output's glob stays a glob."""
        wanted = self._extra.get("arrays", ())
        outputs = [syntax.literal(pattern) or pattern for pattern in self._outputs]
        return {name: self._paths_read() if name == "inputs" else outputs for name in wanted}

    def _paths_read(self) -> list[str]:
        """The files and folders that the inputs name: in their order, and each glob's sorted."""
        found: list[str] = []
        for pattern in self._extra.get("inputs", ()):
            if (path := syntax.literal(pattern)) is not None:
                found.append(path)
                continue
            ignored = self.ignored
            matches = self._survey.finder.matches(pattern)
            found += sorted(
                (m for m in matches if not (ignored and ignored.covers(m))), key=syntax.natural
            )
        return list(dict.fromkeys(found))


def _last_change(path: str) -> int:
    """The change time also shows an older file that was moved here. A hard link moves it, too."""
    both = os.stat(path), os.lstat(path)
    return max(each.st_ctime_ns if each.st_nlink == 1 else each.st_mtime_ns for each in both)


def _fixed_folder(pattern: str) -> str:
    """The folder that holds all of a pattern's matches."""
    return os.path.dirname(syntax.ends(pattern)[0])
