"""Job keys, by which a run recognises a job that it has seen before."""

import itertools
from collections.abc import Sequence
from typing import Any, TypeVar

from pilotage.client.identity.fingerprint import fingerprint
from pilotage.wire.keys import digest as digest
from pilotage.wire.keys import named as named

T = TypeVar("T")


def keep(cache: dict[Any, T], key: Any, value: T, limit: int = 256) -> T:
    """Put a value in a cache, which is emptied when it is full."""
    if len(cache) >= limit:
        cache.clear()
    cache[key] = value
    return value


class Occurrences:
    """Tells equal calls apart by their order. For one thread at a time.

    Past `limit` different calls, a new one is told by its position, which takes no memory.
    """

    def __init__(self, seed: bytes = b"", limit: float = float("inf")) -> None:
        self._seed = seed
        self._limit = limit
        self._counts: dict[bytes, int] = {}
        self._position = itertools.count()

    def afresh(self) -> "Occurrences":
        return Occurrences(self._seed, self._limit)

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
