"""Finds the calls with `inputs` that format 1 recorded, so that an upgrade repeats none.

Format 1 put the sizes and times of a call's inputs into its key. A call that is found by such a key
keeps it from then on, and the run remembers which of today's keys that stands for. Each detail here
has to stay as release 0.1 had it.
"""

import glob
import marshal
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pilotage.client.identity import keys
from pilotage.patterns import finder, syntax


class Format1Keys:
    def __init__(
        self, directory: str, recorded: dict[str, Any], remember: Callable[[str, str], None]
    ) -> None:
        self.files = Files(directory)
        self._recorded = set(recorded["keys"])
        self._aliases: dict[str, str] = recorded["aliases"]
        self._remember = remember
        self._occurrences: dict[keys.Occurrences, keys.Occurrences] = {}

    def key(
        self,
        today: bytes,
        mark: bytes,
        after: list[bytes],
        inputs: list[str],
        occurrences: keys.Occurrences,
    ) -> bytes:
        """`today` is the call's key now, and `mark` what the key covers apart from its files."""
        if alias := self._aliases.get(today.hex()):
            return bytes.fromhex(alias)
        own = self._occurrences.setdefault(occurrences, occurrences.afresh())
        old = own.key(keys.digest(mark + marshal.dumps((after, self.files.state(inputs)), 2)))
        if old.hex() not in self._recorded:
            return today
        self._remember(f"key {today.hex()}", old.hex())
        return old


class Files:
    """The state of jobs' inputs.

    A file that an earlier job declared as its output counts by that job's key, since it is
    missing when a script first runs and present when it resumes.
    """

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._writers: dict[str, bytes] = {}
        self._pattern_writers: dict[str, bytes] = {}

    def declare(self, outputs: Sequence[str], key: bytes) -> None:
        for pattern in map(self._absolute, outputs):
            writers = self._pattern_writers if glob.has_magic(pattern) else self._writers
            writers[pattern] = key

    def state(self, inputs: Sequence[str]) -> list[Any]:
        return [(pattern, self._state(pattern)) for pattern in inputs]

    def _state(self, pattern: str) -> tuple[list[bytes], list[tuple[str, int, int]]]:
        absolute = self._absolute(pattern)
        if writer := self._writer(absolute):
            return [writer], []
        writers = []
        if glob.has_magic(absolute) or not os.path.isfile(absolute):
            declared = {**self._writers, **self._pattern_writers}
            writers = [key for path, key in declared.items() if _within(path, absolute)]
        files = []
        for path in sorted(self._files(pattern)):
            if writer := self._writer(path):
                if writer not in writers:
                    writers.append(writer)
            elif os.path.exists(path):
                status = os.stat(path)
                name = os.path.relpath(path, self._directory)
                files.append((name, status.st_size, status.st_mtime_ns))
        return writers, files

    def _writer(self, path: str) -> bytes | None:
        for pattern, key in reversed(list(self._pattern_writers.items())):
            if path == pattern or _within(path, pattern):
                return key
        while path not in self._writers and path != (parent := os.path.dirname(path)):
            path = parent
        return self._writers.get(path)

    def _absolute(self, pattern: str) -> str:
        return os.path.normpath(os.path.join(glob.escape(self._directory), pattern))

    def _files(self, pattern: str) -> Iterator[str]:
        for match in finder.matches("/", self._absolute(pattern)):
            if not os.path.isdir(match):
                yield match
            for folder, _, names in os.walk(match):
                yield from (os.path.join(folder, name) for name in names)


def _within(path: str, pattern: str) -> bool:
    """Whether the pattern matches the path, or a folder that holds it."""
    return syntax.covers(pattern.split(os.sep), path.split(os.sep))
