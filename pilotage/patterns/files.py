"""Finds a pipeline's files, and tells its jobs' own outputs from their inputs."""

from __future__ import annotations

import bisect
import fnmatch
import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from pilotage.patterns.sandbox import unescape

_TOKEN = re.compile(r"\[([*?[])\]|(\*|\?|\[(?:!|(?!!)).[^]]{0,200}\])|([^*?[]+|\[)", re.DOTALL)


def literal(pattern: str) -> str | None:
    """The one path that the pattern spells out, or None if it has wildcards."""
    if any(token[2] for token in _TOKEN.finditer(pattern)):
        return None
    return unescape(pattern)


def _fixed_ends(pattern: str) -> tuple[str, str]:
    """What every match starts with, and what it ends with."""
    wild = [token.span() for token in _TOKEN.finditer(pattern) if token[2]]
    start, end = pattern[: wild[0][0]], pattern[wild[-1][1] :]
    return unescape(start), unescape(end)


def natural(path: str) -> tuple[list[str | tuple[int, str]], str]:
    """A sort key that puts chunk-2 before chunk-10."""
    parts = re.split(r"([0-9]+)", path)
    return [(len(p.lstrip("0")), p.lstrip("0")) if n % 2 else p for n, p in enumerate(parts)], path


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
            found = glob.glob(pattern, root_dir=self.directory, recursive=True)
        else:
            found = [os.path.join(folder, name) for name in self._names(folder, tail)]
        return [path for path in found if not f"{self.absolute(path)}/".startswith(f"{self._run}/")]

    def _names(self, folder: str, pattern: str) -> Iterator[str]:
        if folder not in self._listings:
            try:
                self._listings[folder] = sorted(os.listdir(os.path.join(self.directory, folder)))
            except OSError:
                self._listings[folder] = []
        names, start = self._listings[folder], _fixed_ends(pattern)[0]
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


class Claim(NamedTuple):
    step: str
    item: str
    exact: bool  # The output names this very path, with no wildcard.


class Claims:
    """Which jobs declare a path, or a directory above it, as an output."""

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._paths: defaultdict[str, dict[str, str]] = defaultdict(dict)
        # Globs are filed by their fixed ends, so that a path is tried against few of them.
        self._globs: defaultdict[tuple[str, str], dict[tuple[str, str], str]] = defaultdict(dict)
        self._end_lengths: set[tuple[int, int]] = set()

    def add(self, step: str, item: str, pattern: str, own_file: str | None) -> None:
        """A glob such as `$stem*`, which covers the job's own item, is too wide to tell by."""
        pattern = os.path.normpath(os.path.join(glob.escape(self._directory), pattern))
        own = os.path.normpath(os.path.join(self._directory, own_file)) if own_file else ""
        if (path := literal(pattern)) is not None:
            if not own.startswith(path + "/"):
                self._paths[path][step] = item
        elif not fnmatch.fnmatchcase(own, pattern):
            start, end = _fixed_ends(pattern)
            self._globs[start, end][pattern, step] = item
            self._end_lengths.add((len(start), len(end)))

    def on(self, path: str) -> Iterator[Claim]:
        at = path
        while len(at) > 1 and at != "//":
            for step, item in self._paths.get(at, {}).items():
                yield Claim(step, item, at == path)
            for start, end in self._end_lengths:
                filed = self._globs.get((at[:start], at[len(at) - end :]), {})
                for (pattern, step), item in filed.items():
                    as_deep = "**" in pattern or pattern.count("/") == at.count("/")
                    if as_deep and fnmatch.fnmatchcase(at, pattern):
                        yield Claim(step, item, False)
            at = os.path.dirname(at)
