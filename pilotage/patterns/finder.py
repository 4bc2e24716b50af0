"""Finds the files that a pattern names."""

import bisect
import fnmatch
import glob
import os
from collections.abc import Iterator

from pilotage.patterns.syntax import ends, literal


def matches(directory: str, pattern: str) -> list[str]:
    """The paths that a pattern names now, sorted. They are relative if the pattern is."""
    prefix = "" if os.path.isabs(pattern) else os.path.join(directory, "")
    found = glob.glob(glob.escape(prefix) + pattern, recursive=True)
    return sorted(path[len(prefix) :] for path in found)


class Finder:
    """Expands globs. It lists a directory once, so that a glob for each job stays linear."""

    def __init__(self, directory: str, run: str) -> None:
        self.directory = directory
        self._run = os.path.realpath(run)
        self._listings: dict[str, list[str]] = {}

    def absolute(self, path: str) -> str:
        return os.path.normpath(os.path.join(self.directory, path))

    def matches(self, pattern: str) -> list[str]:
        if (path := literal(pattern)) is not None:
            return [path] if path and os.path.exists(os.path.join(self.directory, path)) else []
        head, tail = os.path.split(pattern)
        folder = literal(head)
        if folder is None or "**" in tail:
            found = matches(self.directory, pattern)
        else:
            found = [os.path.join(folder, name) for name in self._names(folder, tail)]
        return [path for path in found if not f"{self.absolute(path)}/".startswith(f"{self._run}/")]

    def _names(self, folder: str, pattern: str) -> Iterator[str]:
        if folder not in self._listings:
            try:
                self._listings[folder] = sorted(os.listdir(os.path.join(self.directory, folder)))
            except OSError:
                self._listings[folder] = []
        names, start = self._listings[folder], ends(pattern)[0]
        for at in range(bisect.bisect_left(names, start), len(names)):
            name = names[at]
            if not name.startswith(start):
                return
            if (start or not name.startswith(".")) and fnmatch.fnmatchcase(name, pattern):
                yield name

    def files(self, path: str) -> Iterator[str]:
        """The file itself, or all those under a directory. Absolute, and in a fixed order."""
        path = self.absolute(path)
        if not os.path.isdir(path):
            yield path
            return
        for folder, folders, names in os.walk(path):
            folders[:] = sorted(
                name
                for name in folders
                if name not in (".pilotage", ".git", "__pycache__")
                and os.path.join(folder, name) != self._run
            )
            yield from (os.path.join(folder, name) for name in sorted(names))
