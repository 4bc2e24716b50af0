"""Finds out which files an attempt wrote, by looking at its outputs before and after."""

import os
from typing import Optional

from pilotage.patterns import syntax
from pilotage.traces.created import Watch
from pilotage.traces.states import FOLDER, Listing, State, Survey, is_link

CLOCK_TICK = 20_000_000  # Nanoseconds by which a file's time may lag behind the clock.
_LARGE_FOLDER = 2**16  # Bytes of the folder itself, which is about two thousand names.


def list_matches(survey: Survey, matches: list[str]) -> Listing:
    """These paths and all below them. A link is followed only if it is one of these paths."""
    listing: Listing = {}
    for match in matches:
        match = match.rstrip("/") or match
        if state := survey.output_state(match):
            listing[match] = state
        if state is FOLDER or (state and is_link(state) and survey.state(match) is FOLDER):
            for path, is_folder in survey.finder.walk(match, follow=False):
                if path != match and (state := FOLDER if is_folder else survey.output_state(path)):
                    listing[path] = state
            if os.path.isdir(survey.finder.absolute(repository := f"{match}/.git")):
                listing[repository] = FOLDER
    return listing


def is_since(time: int, start: int) -> bool:
    """Whether a file's time may be from after `start`. Some file systems keep whole seconds."""
    return time >= start - (CLOCK_TICK if time % 10**9 else 10**9 + CLOCK_TICK)


class NewLinks:
    """Tells the files that an attempt only linked to, such as a folder of raw data."""

    def __init__(self, survey: Survey, began: int, before: Listing) -> None:
        self._survey, self._began, self._before = survey, began, before
        self._times: dict[str, int] = {"": 0, "/": 0}

    def lead_to(self, path: str) -> bool:
        if not (linked := self._newest_link(os.path.dirname(path))):
            return False
        # The second test holds even if the file server's clock is behind this host's.
        found = self._survey.finder.status(path)
        return is_since(linked, self._began) or (found is not None and found.st_ctime_ns < linked)

    def _newest_link(self, folder: str) -> int:
        """When the newest link on the way to a folder was made, or 0 if there is none."""
        if folder not in self._times:
            time, full = self._newest_link(os.path.dirname(folder)), self._survey.finder.absolute
            if os.path.islink(full(folder)) and not is_unchanged(
                self._before.get(folder), self._survey.output_state(folder) or FOLDER
            ):
                time = max(time, os.lstat(full(folder)).st_ctime_ns)
            self._times[folder] = time
        return self._times[folder]


def is_unchanged(old: Optional[State], new: State) -> bool:
    """The mark is left out: a new hard link or mode changes it, and makes no file a job's."""
    return old is not None and old[:2] == new[:2] and old[3] == new[3]


class OutputWatch:
    def __init__(
        self,
        survey: Survey,
        patterns: list[str],
        shared: list[str],
        local: bool,
        coming: Optional[list[str]] = None,
    ) -> None:
        """`local` says that only this host's processes will write, for one job at a time.

        `coming` has all the paths that will be written, if they are known.
        """
        self.before: Listing = {}
        self._watch: Optional[Watch] = None
        self._watched: dict[str, str] = {}  # The folder of each pattern that is not listed.
        self._written: Optional[dict[str, bool]] = None
        for pattern in patterns:
            folder = self._large_folder(survey, pattern, pattern in shared) if local else None
            if coming is not None and (syntax.literal(pattern) is None or pattern in shared):
                self._watched[pattern] = ""
                self._written = dict.fromkeys(coming, True)
                self.before.update(list_matches(survey, coming))
            elif folder is not None and self._start_watching(survey, folder):
                self._watched[pattern] = folder
            else:
                self.before.update(list_matches(survey, survey.finder.matches(pattern)))

    def _large_folder(self, survey: Survey, pattern: str, shared: bool) -> Optional[str]:
        folder = syntax.literal(pattern)
        if folder is None:
            folder = syntax.literal(os.path.dirname(pattern)) if "**" not in pattern else None
        elif not shared:
            return None
        found = None if folder is None else survey.finder.status(folder or ".")
        return folder if found and found.st_size > _LARGE_FOLDER else None

    def _start_watching(self, survey: Survey, folder: str) -> bool:
        self._watch = self._watch or Watch()
        return self._watch.usable and self._watch.add(survey.finder.absolute(folder), folder)

    def stop(self) -> None:
        if self._watched and self._watch:
            self._written, self._watch = self._watch.finish(), None

    def after(self, survey: Survey, pattern: str) -> tuple[list[str], Listing]:
        """What the pattern matches now, and the states of all that is at or below that."""
        if pattern not in self._watched:
            matches = survey.finder.matches(pattern)
            if not matches and (path := syntax.literal(pattern)) and survey.output_state(path):
                matches = [path]  # A link to something that is not there yet.
            return matches, list_matches(survey, matches)
        names, written = pattern.rstrip("/").split("/"), self._written or {}
        heard = [path for path in written if syntax.covers(names, path.split("/"))]
        if listing := list_matches(survey, heard):
            # A file that was written without being created has replaced one.
            self.before.update({path: [0, 0, 0, ""] for path in heard if not written[path]})
            return [path for path in heard if path in listing], listing
        if folder := syntax.literal(pattern):
            self.before[folder] = FOLDER
            return ([folder], {folder: FOLDER}) if survey.state(folder) else ([], {})
        # Another host may have written them, and there is no telling which are new.
        matches = survey.finder.matches(pattern)
        listing = list_matches(survey, matches)
        self.before.update(listing)
        return matches, listing
