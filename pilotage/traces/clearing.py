"""Gives an attempt a clean start, by setting aside what earlier attempts left in its outputs.

Only a file that a job made, and that nobody has changed since, is ever removed. Any other that has
to make way stays in `superseded/`.
"""

import contextlib
import os
import re
import stat
from collections.abc import Collection, Iterator
from typing import Optional

from pilotage.patterns import syntax
from pilotage.traces import judge
from pilotage.traces.aside import SetAside
from pilotage.traces.outputs import NewLinks, is_since, list_matches
from pilotage.traces.states import (
    BROUGHT,
    EDITED,
    FOLDER,
    MADE,
    OVERWRITTEN,
    WHOLE,
    Survey,
    is_link,
)
from pilotage.wire.messages import Extra, Observed

_NUMBER = re.compile(r"[0-9]+")


class CleanStart:
    def __init__(self, aside: SetAside, extra: Extra, outputs: list[str], told: Observed) -> None:
        self._aside, self._extra, self._outputs, self._told = aside, extra, outputs, told
        self.resumed: dict[str, str] = {}  # The origins of the files that the job carries on from.
        # Where files wait that may be a person's. They come back unless the job writes them.
        self._changed: dict[str, str] = {}
        self._doubtful: dict[str, str] = {}
        self._brought: dict[str, str] = {}  # These are removed if the job writes them again.

    def clear(self, survey: Survey, inputs_changed: Optional[int]) -> None:
        """A job with checkpoints is told when its inputs last changed, and may keep its files."""
        unreported = dict(self._unreported(survey))
        if inputs_changed is None:
            self._told["killed"] = list(self._unreported_in_shared(survey))
        origins, changed = self._reported(survey, unreported)
        for path in changed:
            if place := self._aside.keep(path):
                self._changed[path] = place
        if inputs_changed is not None and self._may_resume(
            survey, [*origins, *unreported], inputs_changed
        ):
            killed = {path: MADE if sure else OVERWRITTEN for path, sure in unreported.items()}
            self.resumed = killed | origins
            return
        paths = {*origins, *unreported}
        for path in sorted(paths, reverse=True):  # A folder's files come first.
            origin, top = origins.get(path), path
            while (parent := os.path.dirname(top)) in paths and parent != top:
                top = parent
            if survey.output_state(path) is FOLDER and origin != WHOLE:
                with contextlib.suppress(OSError):  # It holds a file that is not the job's.
                    os.rmdir(survey.finder.absolute(path))
            elif origin == MADE:
                self._aside.hold(path, top)
            elif (place := self._aside.keep(path, top)) and origin == BROUGHT:
                self._brought[path] = place
            elif place and not origin and not unreported[path]:
                self._doubtful[path] = place

    def _reported(
        self, survey: Survey, unreported: Collection[str]
    ) -> tuple[dict[str, str], list[str]]:
        """The origins of the files that are as a job left them, and the files changed by hand."""
        origins, changed = {}, []
        for path, origin, state, is_own in self._extra["orders"].get("earlier", ()):
            if origin == EDITED or self._must_stay(path, is_own):
                continue
            self._told["cleared"].append(path)
            now = survey.output_state(path)
            if survey.current(path, state, now):
                origins[path] = origin
            elif now is None or now is FOLDER or path in unreported:
                continue
            elif not is_link(now) or is_link(state):
                # A link in place of a file or a folder says where the user wants it written.
                changed.append(path)
        return origins, changed

    def _may_resume(self, survey: Survey, paths: list[str], inputs_changed: int) -> bool:
        """Checkpoints count only if they were made by the same recipe, from the same inputs."""
        first, previous = self._extra["orders"]["resume"]
        found = filter(None, map(survey.finder.status, paths))
        newest = max((each.st_ctime_ns for each in found), default=0)
        return is_since(newest, first) and inputs_changed <= min(previous, newest)

    def discard(self, written: Collection[str]) -> None:
        """The attempt has succeeded, so the old outputs can go."""
        self._aside.discard([*self._told["cleared"], *written])
        for path in self._brought.keys() & written:
            with contextlib.suppress(OSError):
                os.unlink(self._brought[path])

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
                self._aside.put_back(path, place)
                self._told["cleared"].remove(path)  # So that the next attempt saves it too.
            else:
                self._told["notes"].append(
                    f"{path} was changed by hand, and its job had to write it again. "
                    f"The changed file is saved as {place}."
                )
        numbered = {_NUMBER.sub("0", row[0]) for row in self._told["outputs"] if row[2] == MADE}
        for path, place in doubtful.items():
            if survey.output_state(path) is not None:
                continue
            if _NUMBER.sub("0", path) in numbered:
                self._told["notes"].append(
                    f"{path} is named like the files that its job writes, and dates from an "
                    f"attempt that was lost. The next attempt did not write it. It is now {place}."
                )
            else:
                self._aside.put_back(path, place)
                if found := survey.finder.status(path):
                    self._told["doubtful"].append([path, found.st_mtime_ns])
                self._told["notes"].append(
                    f"{path} appeared among a job's outputs after an attempt was lost, and the "
                    "next attempt did not write it. Remove it, unless it is yours."
                )

    def _must_stay(self, path: str, is_own: bool) -> bool:
        """A job's own earlier output may match its input's wildcard, and is no input for that."""
        named = self._extra.get("inputs", [])
        if not self._extra["orders"].get("planned"):  # One function's calls may hand a file on.
            named = named + self._extra.get("inherits", [])
        return syntax.escape(path) in named or (not is_own and judge.is_read(self._extra, path))

    def _unreported(self, survey: Survey) -> Iterator[tuple[str, bool]]:
        """The files of attempts that were killed or lost, each with whether that is sure."""
        if not (windows := self._extra["orders"].get("unreported")):
            return
        for pattern in self._outputs:
            if pattern in self._extra.get("shared", ()):
                continue
            links = NewLinks(survey, windows[0][0], {})
            for path in list_matches(survey, survey.finder.matches(pattern)):
                if judge.is_read(self._extra, path) or links.lead_to(path):
                    continue
                try:
                    status = os.lstat(survey.finder.absolute(path))
                except FileNotFoundError:
                    continue
                times = status.st_mtime_ns, status.st_ctime_ns
                # A killed job's children may write on, and a file that it names is surely theirs.
                named = path == syntax.literal(pattern) and stat.S_ISREG(status.st_mode)
                since = [(t, w) for t in times for w in windows if is_since(t, w[0])]
                if any(named or time <= end for time, (_, end, _) in since):
                    yield path, True
                elif any(not is_end_known for _, (_, _, is_end_known) in since):
                    yield path, False

    def _unreported_in_shared(self, survey: Survey) -> Iterator[list[object]]:
        """The files that such attempts may have written where nothing is cleared, with times."""
        orders = self._extra["orders"]
        windows = orders.get("unreported", ())
        spans = [
            (start, end if is_known else orders["noticed"]) for start, end, is_known in windows
        ]
        for pattern in self._extra.get("shared", ()) if spans else ():
            for path, state in list_matches(survey, survey.finder.matches(pattern)).items():
                if state is not FOLDER and any(
                    is_since(state[1], a) and state[1] <= b for a, b in spans
                ):
                    yield [path, state[1]]
