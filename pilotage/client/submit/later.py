"""Knows the files that an earlier start of the script wrote into a glob after a call had read it.

A loop may read `data/*`, add a file there, and read it again. When the script starts over, the
first reader finds a file that it has never seen, and must not run again for that. If it has to
run for another reason, it takes that file in, and `futures.staleness` refuses the result.
"""

import functools
import json
import threading
from collections import Counter
from typing import Any, NamedTuple

from pilotage.client.futures import asked
from pilotage.client.futures.future import Future, Taken
from pilotage.connection.session import Session
from pilotage.patterns import syntax
from pilotage.patterns.claims import Claims
from pilotage.rundir.blobs import BlobStore
from pilotage.wire.messages import Extra

_LONGEST_LOOP = 1000  # Files of the reader's own function. More come from calls side by side.


class _File(NamedTuple):
    path: str
    time: int
    key: str  # Of its job, if it lies in a shared output, where no pattern tells whose it is.
    step: str
    is_behind: bool  # As `behind` in `messages.Extra`.
    if_asked: int  # Its job, if that had other arguments. Then this start must write it too.


class LaterFiles:
    def __init__(self, start: asked.Start) -> None:
        self._start, self._lock = start, threading.Lock()
        self._files: Claims[_File] | None = None
        self._counts: Counter[str] = Counter()  # Of those files, by step.
        self._read: Claims[None] = Claims()  # The globs and folders that calls have read so far.
        self._readers: dict[str, tuple[bytes, Taken]] = {}  # The last of each, with its key.
        self._declared: Claims[None] = Claims()
        self._keys: set[str] = set()  # Of the calls that have declared those.
        # By step, and by its patterns. Each holds {path: [time, is_behind, if_asked]}.
        self._blobs: dict[str, dict[tuple[str, ...], str]] = {}

    def describe(self, future: Future[Any], globs: list[str], extra: Extra) -> None:
        """Add `behind` and `later` to `extra`. `globs` are its inputs that name no single file."""
        step = future._step
        with self._lock:
            for pattern in extra.get("outputs", ()):
                if self._readers and (read := [p for p, _ in self._read.overlapping(pattern)]):
                    extra["behind"] = all(self._is_over(each, future, extra) for each in read)
                self._declare(future, pattern)
            for pattern in globs:
                future._taken = future._taken or Taken()
                if pattern not in self._readers:
                    self._read.add(pattern, None)
                self._readers[pattern] = future._key, future._taken
            if globs and self._files is None:
                self._load(future._tracker.session)
            if globs and self._counts and (blob := self._blob(step, tuple(globs))):
                extra["later"] = blob

    def _is_over(self, pattern: str, writer: Future[Any], extra: Extra) -> bool:
        """Whether the pattern's last reader ends before the writer starts."""
        key, taken = self._readers[pattern]
        is_needed = any(each._key == key for each in writer._after)
        return taken.is_true or is_needed or key.hex() in extra.get("reads", ())

    def _load(self, session: Session) -> None:
        from pilotage.client.futures.skipping import may_skip

        rows = session.query("later_files", argv=self._start.argv)
        self._files = Claims()
        for file in map(_File._make, rows if rows and not may_skip(self._start.script) else ()):
            self._files.add(syntax.escape(file.path), file)
            self._counts[file.step] += 1

    def _declare(self, future: Future[Any], pattern: str) -> None:
        step = future._step
        if self._files is None or self._counts:
            self._keys.add(future._key.hex())
            self._declared.add(pattern, None)
        if self._blobs and self._files and any(self._files.overlapping(pattern)):
            is_long = self._counts[step] > _LONGEST_LOOP
            self._blobs = {step: self._blobs.get(step, {})} if is_long else {}

    def _has_come(self, file: _File) -> bool:
        return file.key in self._keys if file.key else self._declared.covers(file.path)

    def _blob(self, step: str, globs: tuple[str, ...]) -> str:
        assert self._files is not None
        known, is_long = self._blobs.setdefault(step, {}), self._counts[step] > _LONGEST_LOOP
        if globs not in known:
            times = {
                file.path: [file.time, file.is_behind, file.if_asked]
                for pattern in globs
                for _, file in self._files.overlapping(pattern)
                if not (is_long and file.step == step) and not self._has_come(file)
            }
            store = BlobStore(self._start.run.layout.blobs)
            known[globs] = store.put(json.dumps(times).encode()) if times else ""
        return known[globs]


later_files_of = functools.cache(LaterFiles)
"""One for all the executors that a script opens on a run."""
