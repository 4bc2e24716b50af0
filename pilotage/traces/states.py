"""How files are known: by size and time, and small ones also by their content.

A file's state is the list `[size, time, mark, digest]`, as JSON stores it. The mark is made of the
inode and its change time. While the first three stay the same, the content is never read again. If
only the mark differs, as after `cp -a`, a small file is read and a large one counts as unchanged.
"""

import functools
import hashlib
import json
import os
import stat
from collections.abc import Collection
from typing import Any, Final, Optional, Union

from pilotage.patterns import syntax
from pilotage.patterns.claims import Claims, claims_of
from pilotage.patterns.finder import Finder

State = list[Any]
Listing = dict[str, State]
Summary = list[Any]
"""Stands for a long listing: `[count, digest of marks, digest of times, digest of contents]`."""

SMALL: Final = 2**20
FOLDER: Final[State] = [-1, 0, 0, ""]

# An output's origin, which says how it came to be a job's. A clean start removes only what is MADE.
MADE: Final = "made"
BROUGHT: Final = "brought"  # The job may have moved it here, so this may be its only copy.
WHOLE: Final = "whole"  # A folder that the job made, and whose files are not listed.
OVERWRITTEN: Final = "overwritten"  # It replaced a file that no job had written.
EDITED: Final = "edited"  # It is a person's file that the job changed in place, or used up.
REWORKED: Final = "reworked"  # The job changed it in place, and an earlier job had made it.
FOUND: Final = "found"  # The job left it as it was, or other jobs may have written it.

_HASHER = hashlib.blake2b(digest_size=8)
_real_path = functools.lru_cache(maxsize=16)(os.path.realpath)  # Each job surveys the same run.
_SUMMARIES_KEPT = 64
_LISTED = 32  # More files than this, for one input, are recorded as a summary.
_MOST_FILES_READ = 10_000  # For one input or output, so that a data set is not read for its digest.
_MOST_BYTES_READ = 64 * 2**20


def digest(*parts: object) -> str:
    return text_digest("\0".join(map(str, parts)))


def text_digest(text: str) -> str:
    hasher = _HASHER.copy()  # A new one would take twice as long.
    hasher.update(text.encode("utf-8", "surrogatepass"))
    return hasher.hexdigest()


def state_of(found: os.stat_result) -> State:
    """Without a digest. A pipe or a device has no content to track, and counts as a folder."""
    if not stat.S_ISREG(found.st_mode):
        return FOLDER
    return [found.st_size, found.st_mtime_ns, (found.st_ino ^ found.st_ctime_ns) % 2**40, ""]


def is_link(state: State) -> bool:
    return bool(state[3].startswith("link"))


def identity(state: State) -> str:
    """Equal for files that count as the same."""
    return str(state[3] if state[3] and state[0] <= SMALL else state[:2] + state[3:])


def same(old: State, new: State) -> bool:
    return bool(identity(old) == identity(new) if old[3] and new[3] else old[:2] == new[:2])


@functools.lru_cache(maxsize=4096)  # Many jobs read the same script or settings.
def _content(path: str, size: int, time: int, mark: int) -> str:
    try:
        if size > SMALL:  # A link that is pointed at another file is a change, whatever its time.
            return digest(os.readlink(path))
        with open(path, "rb", buffering=0) as file:
            # A buffer for the largest size would be mapped and unmapped for each small file.
            return hashlib.sha256(file.read((size or SMALL) + 1)).hexdigest()[:24]
    except OSError:
        return ""


def _whole_content(path: str) -> str:
    content = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:
        while block := file.read(SMALL):
            content.update(block)
    return content.hexdigest()


@functools.lru_cache(maxsize=16)
def ignored_in(blob: str) -> Claims[None]:
    """The patterns in a blob that a pipeline's planner wrote."""
    with open(blob, "rb") as file:
        return claims_of(json.load(file))


class Survey:
    """Looks at one directory's files, each folder and each glob once."""

    def __init__(
        self, directory: str, run: str, gone: Collection[str] = (), *, recalls: bool = False
    ) -> None:
        """`gone` are files to take as absent.

        If it `recalls`, it searches for inputs in `patterns.recent`'s listings. That is for noting
        a job's inputs, where a file that was missed can only make the job run again.
        """
        run = _real_path(run) if run else ""
        self.finder = Finder(directory, run)
        self._input_finder = Finder(directory, run, recalls=True) if recalls else self.finder
        self.gone = gone
        self._listings: dict[tuple[str, Optional[Claims[None]]], Listing] = {}
        self._summaries: dict[tuple[int, bool], tuple[Listing, Summary]] = {}

    def state(self, path: str) -> Optional[State]:
        found = self.finder.status(path)
        return None if found is None else state_of(found)

    def output_state(self, path: str) -> Optional[State]:
        """A job that makes a link makes the link alone, and not what it points to."""
        found = self.state(path)
        try:
            target = os.readlink(self.finder.absolute(path))
        except (OSError, ValueError):
            return found
        return [0, 0, int(digest(target), 16) % 2**40, "link " + digest(target)]

    def complete(self, path: str, state: State) -> State:
        """The state with its digest."""
        if state[3] or state[0] < 0:
            return state
        return [*state[:3], _content(self.finder.absolute(path), *state[:3])]

    def completed(self, listing: Listing) -> Listing:
        small = sum(state[0] for state in listing.values() if 0 < state[0] <= SMALL)
        if len(listing) > _MOST_FILES_READ or small > _MOST_BYTES_READ:
            return listing
        return {path: self.complete(path, state) for path, state in listing.items()}

    def contents(self, listing: Listing) -> str:
        """A digest of all these files' bytes, however large. It is empty if one cannot be read."""
        rows = []
        for path, state in sorted(listing.items()):
            is_known = state[0] <= SMALL and (state[3] or state[0] < 0)
            try:
                rows.append(
                    (path, state[3] if is_known else _whole_content(self.finder.absolute(path)))
                )
            except OSError:
                return ""
        return digest(*rows)

    def current(self, path: str, old: State, new: Optional[State]) -> Optional[State]:
        """The file's state if it counts as unchanged, and otherwise None."""
        if new is None or new[0] != old[0]:
            return None
        if new[:3] == old[:3]:
            return old
        new = self.complete(path, new)
        return new if same(old, new) else None

    def listing(self, pattern: str, ignored: Optional[Claims[None]] = None) -> Listing:
        """The files that an input names. `ignored` ones count only if it names them alone."""
        path = syntax.literal(pattern)
        if path is not None and (state := self.state(path)) is not FOLDER:
            return {} if state is None else {path: state}
        if (pattern, ignored) not in self._listings:
            listing = self._listings[pattern, ignored] = {}
            for match in self._input_finder.matches(pattern):
                if match.endswith("__pycache__"):  # Running a script may change it.
                    continue
                state = self.state(match)
                inner = (
                    self.finder.walk(match, follow=True) if state is FOLDER else [(match, False)]
                )
                for path, is_folder in inner:
                    if is_folder or path in self.gone or (ignored and ignored.covers(path)):
                        continue
                    if found := state if path == match else self.state(path):
                        listing[path] = found
        return self._listings[pattern, ignored]

    def summary(self, listing: Listing, *, contents: bool) -> Summary:
        if (id(listing), contents) not in self._summaries:
            rows = sorted(listing.items())
            marks = digest(*((path, state[:3]) for path, state in rows))
            times = digest(*((path, state[:2]) for path, state in rows))
            full = sorted(self.completed(listing).items()) if contents else []
            content = digest(*((path, identity(state)) for path, state in full)) if full else ""
            if len(self._summaries) > _SUMMARIES_KEPT:
                self._summaries.clear()
            # Holding the listing keeps its id from being used for another.
            self._summaries[id(listing), contents] = listing, [len(rows), marks, times, content]
        return self._summaries[id(listing), contents][1]

    def record(self, listing: Listing, *, whole: bool = False) -> Union[Listing, Summary]:
        """What a trace keeps of an input."""
        if whole or len(listing) <= _LISTED:
            return self.completed(listing)
        return self.summary(listing, contents=True)


def without(listing: Listing, paths: Collection[str]) -> Listing:
    """The same listing itself, if it has none of these."""
    if not any(path in listing for path in paths):
        return listing
    return {path: state for path, state in listing.items() if path not in paths}
