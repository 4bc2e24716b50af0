"""Receives what workers upload: the blobs of results, and the files of `outputs`.

A blob is uploaded under its digest, and joins the blob store. An output is uploaded under its
digest and a suffix, and waits apart, since it is removed as soon as it has been installed.
"""

import contextlib
import hashlib
import logging
import os
import re
import time
from threading import Lock

from pilotage.base.syncing import sync
from pilotage.rundir.blobs import CHUNK, BlobStore, is_digest
from pilotage.rundir.layout import Layout
from pilotage.wire.messages import Upload

REFUSED = -1
_OUTPUT = re.compile(r"[0-9a-f]{64}\.[0-9a-f]{16}")
_FORGOTTEN = 24 * 3600  # Seconds after which nobody will come back for an upload.

log = logging.getLogger(__name__)


def is_output(name: object) -> bool:
    return isinstance(name, str) and _OUTPUT.fullmatch(name) is not None


class Uploads:
    """Every call blocks, and is safe for many threads."""

    def __init__(self, layout: Layout) -> None:
        self._blobs = BlobStore(layout.blobs)
        self._folder = layout.incoming
        self._locks = [Lock() for _ in range(64)]
        # How far each unfinished file has been hashed, to spare it a second reading.
        self._hashes: dict[str, tuple[int, hashlib._Hash]] = {}

    def path(self, name: str) -> str:
        """Where a whole upload lies. Raises ValueError for a name that no upload can have."""
        return os.path.join(self._folder, name) if is_output(name) else self._blobs.path(name)

    def write(self, worker: str, message: Upload) -> int:
        """Store a chunk, and say how much is held, or `REFUSED`."""
        name, offset, size, data = message
        if not (is_digest(name) or is_output(name)) or not 0 <= offset <= size - len(data):
            return REFUSED
        sender = hashlib.sha256(worker.encode(errors="replace")).hexdigest()[:16]
        part = os.path.join(self._folder, f"{name}.{sender}.part")
        with self._locks[hash(part) % len(self._locks)]:
            try:
                if os.path.exists(self.path(name)):
                    self._abandon(part)
                    return size
                return self._append(part, message)
            except (OSError, ValueError) as error:
                log.warning("cannot store an upload from worker %s: %s", worker, error)
                self._abandon(part)
                return REFUSED

    def remove(self, name: object) -> None:
        if is_output(name):
            with contextlib.suppress(OSError):
                os.unlink(self.path(str(name)))

    def sweep(self) -> None:
        """Remove what workers began to upload long ago, and never finished or claimed."""
        with contextlib.suppress(OSError):
            for entry in list(os.scandir(self._folder)):
                if time.time() - entry.stat().st_mtime > _FORGOTTEN:
                    os.unlink(entry.path)

    def _append(self, part: str, message: Upload) -> int:
        name, offset, size, data = message
        os.makedirs(self._folder, 0o700, exist_ok=True)
        with open(part, "a+b") as file:
            held, hashed = self._hashes.pop(part, (0, hashlib.sha256()))
            file.seek(held)
            while earlier := file.read(CHUNK):  # Left by an earlier dispatcher.
                hashed.update(earlier)
                held += len(earlier)
            if offset <= held:
                fresh = memoryview(data)[held - offset :]
                file.write(fresh)
                hashed.update(fresh)
                held += len(fresh)
        if held < size:
            self._hashes[part] = held, hashed
            return held
        if hashed.hexdigest() != name[:64]:
            raise ValueError(f"its content does not match {name}")
        folder = os.path.dirname(self.path(name))
        os.makedirs(folder, exist_ok=True)
        sync(part)
        os.replace(part, self.path(name))
        sync(folder)
        return size

    def _abandon(self, part: str) -> None:
        self._hashes.pop(part, None)
        with contextlib.suppress(OSError):
            os.unlink(part)
