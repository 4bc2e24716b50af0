"""Job keys, by which a run recognises a job that it has seen before."""

import glob
import hashlib
import itertools
import os
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from pilotage.client.identity.fingerprint import fingerprint
from pilotage.patterns import finder, syntax

T = TypeVar("T")


def keep(cache: dict[Any, T], key: Any, value: T, limit: int = 256) -> T:
    """Put a value in a cache, which is emptied when it is full."""
    if len(cache) >= limit:
        cache.clear()
    cache[key] = value
    return value


def digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=16).digest()


def named(name: str) -> bytes:
    """The key that `key=name` gives."""
    return digest(b"named:" + name.encode(errors="surrogatepass"))


class Occurrences:
    """Tells equal calls apart by their order. For one thread at a time.

    Past `limit` different calls, a new one is told by its position, which takes no memory.
    """

    def __init__(self, seed: bytes = b"", limit: float = float("inf")) -> None:
        self._seed = seed
        self._limit = limit
        self._counts: dict[bytes, int] = {}
        self._position = itertools.count()

    def key(self, call: bytes) -> bytes:
        count = self._counts.get(call, 0)
        if not count and len(self._counts) >= self._limit:
            return digest(b"%b%b@%d" % (self._seed, call, next(self._position)))
        self._counts[call] = count + 1
        return digest(b"%b%b#%d" % (self._seed, call, count)) if count or self._seed else call


class LargeParts:
    """Remembers the fingerprints of large arguments by their blobs, since they are slow to take."""

    def __init__(self) -> None:
        self._marks: dict[tuple[str, ...], bytes] = {}

    def known(self, parts: Sequence[tuple[Any, tuple[str, ...]]]) -> list[tuple[Any, bytes]]:
        marks = self._marks
        return [(part, marks.get(at) or keep(marks, at, fingerprint(part))) for part, at in parts]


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

    def missing(self, patterns: Sequence[str]) -> bool:
        return not all(any(finder.matches("/", self._absolute(pattern))) for pattern in patterns)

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
