"""Files by content, kept once on a node for all of one user's workers there.

A worker pins a file by making a hard link to it in a folder of its own. So eviction, by any
worker at any moment, cannot take what a lease needs, and a dead worker's pins go with its folder.
"""

import contextlib
import fcntl
import os
import shutil
import stat
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterable
from typing import Optional

from pilotage.rundir.blobs import BlobStore

_LIMIT = 20 * 2**30
_ABANDONED = 3600  # Seconds after which an unfinished download may be evicted too.
_SHARE_OF_DISK = 4  # The cache also keeps to one part in this many of the disk's free space.


def try_lock(descriptor: int) -> bool:
    """False if another holds the lock. Raises OSError on a file system without locks."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def remove_tree(folder: str) -> None:
    """Also removes the directories that a job has made read-only."""
    shutil.rmtree(folder, ignore_errors=True)
    if os.path.isdir(folder) and not os.path.islink(folder):
        with contextlib.suppress(OSError):
            os.chmod(folder, 0o700)
            for entry in list(os.scandir(folder)):
                if entry.is_dir(follow_symlinks=False):
                    remove_tree(entry.path)
        shutil.rmtree(folder, ignore_errors=True)


def _node_folder(parent: str) -> str:
    # The host is in the name because $TMPDIR may be on a file system whose locks are node-local.
    folder = os.path.join(parent, f"pilotage-{os.getuid()}-{os.uname().nodename}")
    with contextlib.suppress(FileExistsError):
        os.mkdir(folder, 0o700)
    found = os.lstat(folder)
    if stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o077:
        return folder
    return tempfile.mkdtemp(prefix="pilotage-", dir=parent)  # Someone else has taken the name.


class Cache:
    """Safe for many threads. `limit` bounds the bytes that are kept with no lease needing them."""

    def __init__(self, parent: str, limit: Optional[int] = None) -> None:
        draft = ""  # The folder is locked before it has a name that a sweep would look at.
        while not draft:
            self._node = _node_folder(os.path.realpath(parent))
            with contextlib.suppress(FileNotFoundError):  # The last worker has just removed it.
                draft = tempfile.mkdtemp(prefix="new-", dir=self._node)
        self.shared = BlobStore(os.path.join(self._node, "cache"))
        self._alive = os.open(os.path.join(draft, "alive"), os.O_CREAT | os.O_RDWR, 0o600)
        with contextlib.suppress(OSError):
            try_lock(self._alive)
        self.folder = os.path.join(self._node, f"worker-{os.urandom(6).hex()}")
        os.rename(draft, self.folder)
        self.own = BlobStore(os.path.join(self.folder, "blobs"))
        os.mkdir(self.own.folder)
        os.makedirs(self.shared.folder, exist_ok=True)
        free = shutil.disk_usage(self._node).free
        self._limit = min(_LIMIT, free // _SHARE_OF_DISK) if limit is None else limit
        self._added = 0
        self._pins: Counter[str] = Counter()
        self._mutex = threading.Lock()

    def pin(self, digest: str) -> bool:
        """Hold the file in `own` until `unpin`, if the node has it."""
        with self._mutex:
            if digest not in self._pins:
                try:
                    os.link(self.shared.path(digest), self.own.path(digest))
                except OSError:
                    return False
            self._pins[digest] += 1
        return True

    def add(self, digest: str, path: str) -> None:
        """Take over a file whose content has been checked, and pin it."""
        with self._mutex:
            if digest not in self._pins:
                os.rename(path, self.own.path(digest))
                with contextlib.suppress(OSError):  # Without hard links, it stays private.
                    os.makedirs(self.shared.folder, exist_ok=True)
                    os.link(self.own.path(digest), self.shared.path(digest))
                self._added += os.path.getsize(self.own.path(digest))
            else:
                os.unlink(path)
            self._pins[digest] += 1

    def unpin(self, digests: Iterable[str]) -> bool:
        """Undo one `pin` of each, and say whether a `trim` is due."""
        with self._mutex:
            for digest in digests:
                self._pins[digest] -= 1
                if not self._pins[digest]:
                    del self._pins[digest]
                    with contextlib.suppress(OSError):
                        os.utime(self.own.path(digest))
                    with contextlib.suppress(OSError):
                        os.unlink(self.own.path(digest))
            return self._added > self._limit // 16

    def trim(self, room: int = 0) -> None:
        """Evict the longest unused, down to the limit and until the disk has `room` bytes free."""
        idle = []
        pinned = 0
        with contextlib.suppress(OSError):
            for entry in list(os.scandir(self.shared.folder)):
                with contextlib.suppress(OSError):
                    found = entry.stat()
                    if found.st_nlink > 1:
                        pinned += found.st_size
                    elif "." not in entry.name or time.time() - found.st_mtime > _ABANDONED:
                        idle.append((found.st_mtime_ns, found.st_size, entry.path))
            excess = max(
                sum(size for _, size, _ in idle) - self._limit,
                room - shutil.disk_usage(self._node).free,
            )
            for _, size, path in sorted(idle):
                if excess <= 0:
                    break
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(path)
                excess -= size
        self._added = pinned  # What is pinned now may pass the limit when it is let go.

    def make_room(self, size: int) -> None:
        if shutil.disk_usage(self._node).free < 2 * size:
            self.trim(2 * size)

    def sweep(self) -> bool:
        """Remove dead workers' folders, and say whether any worker is alive."""
        alive = False
        for name in os.listdir(self._node):
            folder = os.path.join(self._node, name)
            if name.startswith("worker-"):
                try:
                    with open(os.path.join(folder, "alive"), "r+b") as file:
                        dead = folder != self.folder and try_lock(file.fileno())
                except OSError as error:
                    dead = isinstance(error, FileNotFoundError)
                if dead:
                    remove_tree(folder)
                alive |= not dead
        return alive

    def close(self) -> None:
        """Remove this worker's folder, and the cache too if no other worker is on the node."""
        remove_tree(self.folder)
        os.close(self._alive)
        with contextlib.suppress(OSError):
            if not self.sweep():
                remove_tree(self.shared.folder)
                os.rmdir(self._node)
