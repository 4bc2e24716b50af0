"""Which jobs declare a path as an output."""

import fnmatch
import os
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple, Optional

from pilotage.patterns.syntax import ends, escape, literal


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

    def add(self, step: str, item: str, pattern: str, own_file: Optional[str]) -> None:
        """A glob such as `$stem*`, which covers the job's own item, is too wide to tell by."""
        pattern = os.path.normpath(os.path.join(escape(self._directory), pattern))
        own = os.path.normpath(os.path.join(self._directory, own_file)) if own_file else ""
        if (path := literal(pattern)) is not None:
            if not own.startswith(path + "/"):
                self._paths[path][step] = item
        elif not fnmatch.fnmatchcase(own, pattern):
            start, end = ends(pattern)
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
