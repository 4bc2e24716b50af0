"""Gives an attempt a clean start, by setting aside what earlier attempts left in its outputs.

Only a file that a job wrote, and that nobody has changed since, is ever removed.
"""

import contextlib
import os
from collections.abc import Iterator

from pilotage.patterns import syntax
from pilotage.traces import judge
from pilotage.traces.aside import SetAside
from pilotage.traces.outputs import list_matches
from pilotage.traces.states import EDITED, FOLDER, MADE, Survey
from pilotage.wire.messages import Extra, Observed

_CLOCK_TICK = 20_000_000  # Nanoseconds by which a file's time may lag behind the clock.


class CleanStart:
    def __init__(self, aside: SetAside, extra: Extra, outputs: list[str], told: Observed) -> None:
        self.aside = aside
        self.resumed: dict[str, str] = {}  # The origins of the files that the job carries on from.
        self._extra, self._outputs, self._told = extra, outputs, told
        # Where files wait that are, or may be, a person's. They come back unless the job writes
        # them.
        self._changed: dict[str, str] = {}
        self._doubtful: dict[str, str] = {}

    def clear(self, survey: Survey, *, resume: bool) -> None:
        """With `resume`, the files stay, and count as written by this attempt."""
        unreported = dict(self._unreported(survey))
        folders = []
        for path, origin, state, is_own in self._extra["orders"].get("earlier", ()):
            if origin == EDITED or self._must_stay(path, is_own):
                continue
            self._told["cleared"].append(path)
            now = survey.output_state(path)
            if now is None or (path in unreported and not survey.current(path, state, now)):
                continue
            unreported.pop(path, None)
            if now is FOLDER:
                folders.append(path)
            elif not survey.current(path, state, now):
                if place := self.aside.take(path, keep=True):
                    self._changed[path] = place
            elif resume:
                self.resumed[path] = origin
            else:
                self.aside.take(path, keep=origin != MADE)
        for path, surely in unreported.items():
            if survey.output_state(path) is FOLDER:
                folders.append(path)
            elif resume:
                self.resumed[path] = MADE
            elif (place := self.aside.take(path, keep=True)) and not surely:
                self._doubtful[path] = place
        for folder in sorted(folders, reverse=True):
            if resume:
                self.resumed[folder] = MADE
                continue
            with contextlib.suppress(OSError):  # It holds a file that is not the job's.
                os.rmdir(survey.finder.absolute(folder))

    def say_where(self) -> None:
        """For an attempt on another node, at whose end nothing is put back."""
        for path, place in {**self._changed, **self._doubtful}.items():
            self._told["notes"].append(
                f"{path} is not as its job left it, and the job runs again. It is saved as {place}."
            )

    def put_back(self, survey: Survey) -> None:
        """Return the files that may be a person's, unless the job has written them anew."""
        changed, doubtful, self._changed, self._doubtful = self._changed, self._doubtful, {}, {}
        for path, place in changed.items():
            if survey.output_state(path) is None:
                self.aside.put_back(path, place)
            else:
                self._told["notes"].append(
                    f"{path} was changed by hand, and its job had to write it again. "
                    f"The changed file is saved as {place}."
                )
        for path, place in doubtful.items():
            if survey.output_state(path) is None:
                self.aside.put_back(path, place)
                self._told["notes"].append(
                    f"{path} appeared among a job's outputs after an attempt was lost, and the "
                    "next attempt did not write it. Remove it, unless it is yours."
                )

    def _must_stay(self, path: str, is_own: bool) -> bool:
        """A job's own earlier output may match its input's wildcard, and is no input for that."""
        named = (*self._extra.get("inputs", ()), *self._extra.get("inherits", ()))
        return syntax.escape(path) in named or (not is_own and judge.is_read(self._extra, path))

    def _unreported(self, survey: Survey) -> Iterator[tuple[str, bool]]:
        """The files of attempts that were killed or lost, each with whether that is sure."""
        if not (window := self._extra["orders"].get("unreported")):
            return
        first, last, seen_to_end = window
        for pattern in self._outputs:
            if pattern in self._extra.get("shared", ()):
                continue
            for path, state in list_matches(survey, survey.finder.matches(pattern)).items():
                if judge.is_read(self._extra, path):
                    continue
                status = os.lstat(survey.finder.absolute(path))
                times = status.st_mtime_ns, status.st_ctime_ns
                # A file that the job names would be overwritten anyway, whoever wrote it.
                named = path == syntax.literal(pattern) and state is not FOLDER
                if named or any(first - _CLOCK_TICK <= time <= last for time in times):
                    yield path, True
                elif not seen_to_end and max(times) > last:
                    yield path, False
