"""What a node that shares no files is sent: a job's inputs, and the user's own modules."""

import logging
import os
from collections import OrderedDict
from threading import Lock
from typing import Any

from pilotage.patterns import sandbox, syntax
from pilotage.patterns.modules import MAX_MODULES, module_files
from pilotage.patterns.sandbox import Refused
from pilotage.rundir.blobs import digest_file

MAX_MODULE_BYTES = 64 * 2**20
_REMEMBERED = 2 * sandbox.MAX_FILES

log = logging.getLogger(__name__)


class Catalogue:
    """Knows files by content, and hashes each version of one once. Safe for many threads."""

    def __init__(self, run: str) -> None:
        self._run = os.path.realpath(run)
        self._digests: OrderedDict[str, tuple[tuple[int, ...], str]] = OrderedDict()
        self._paths: dict[str, set[str]] = {}
        self._mutex = Lock()
        self._hashing = [Lock() for _ in range(64)]  # Many jobs ask for one large file at once.

    def source(self, digest: str) -> str | None:
        """A file that was listed with this content, and has not changed since."""
        while True:
            with self._mutex:
                path = next(iter(self._paths.get(digest, ())), None)
                if path is None:
                    return None
                listed = self._digests[path][0]
            try:
                if _version(os.stat(path)) == listed:
                    return path
            except OSError:
                pass
            with self._mutex:
                self._forget(path)

    def inputs(self, directory: str, patterns: list[str]) -> list[list[Any]]:
        """Rows for `Manifest.files`. Raises `Refused` or OSError."""
        root = os.path.realpath(directory)
        matched = []
        for pattern in patterns:
            if not os.path.isabs(pattern):
                found = sandbox.matches(root, pattern)
                if not found and (path := syntax.literal(pattern)):
                    raise Refused(f"there is no {path!r} in {directory}")
                matched += found
        # The run holds its credentials, and changes all the time.
        files = sandbox.expand(root, matched, "" if sandbox.within(self._run, root) else self._run)
        # Oldest first, because tools such as make and samtools compare the ages of files.
        order = sorted(files, key=lambda path: os.stat(files[path]).st_mtime_ns)
        return [self._row(path, files[path]) for path in order]

    def modules(self, home: str) -> list[list[Any]]:
        """Rows for `Manifest.modules`: those nearest to the script, as far as the limits allow.

        They serve the imports that `submit` could not foresee, such as a library's.
        """
        rows: list[list[Any]] = []
        room = MAX_MODULE_BYTES
        for path in module_files(home):
            real = os.path.realpath(os.path.join(home, path))
            try:
                if len(rows) == MAX_MODULES or os.path.getsize(real) > room:
                    log.warning("%s has too many modules to send: %s and more stay", home, path)
                    break
                rows.append(self._row(path, real))
            except OSError:
                continue
            room -= rows[-1][2]
        return rows

    def _row(self, path: str, real: str) -> list[Any]:
        if os.path.isdir(real):
            return [path, sandbox.FOLDER, 0, 0o777]
        with self._hashing[hash(real) % len(self._hashing)]:
            found = os.stat(real)
            version, digest = self._digests.get(real, ((), ""))
            if version != _version(found):
                digest = digest_file(real)
            with self._mutex:
                self._forget(real)
                self._digests[real] = _version(found), digest
                self._paths.setdefault(digest, set()).add(real)
                if len(self._digests) > _REMEMBERED:
                    self._forget(next(iter(self._digests)))
        return [path, digest, found.st_size, found.st_mode & 0o777]

    def _forget(self, real: str) -> None:
        if known := self._digests.pop(real, None):
            self._paths[known[1]].remove(real)
            if not self._paths[known[1]]:
                del self._paths[known[1]]


def _version(found: os.stat_result) -> tuple[int, ...]:
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
