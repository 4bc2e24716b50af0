"""Files named by the SHA-256 of their content. A blob is whole and on disk, or it is absent."""

import contextlib
import errno
import hashlib
import os
import re
from collections.abc import Sequence
from typing import BinaryIO, Union

from pilotage.base.syncing import sync

Bytes = Union[bytes, bytearray, memoryview]

FULL = (errno.ENOSPC, errno.EDQUOT)
CHUNK = 2**20
_DIGEST = re.compile("[0-9a-f]{64}")


def is_digest(text: object) -> bool:
    return isinstance(text, str) and _DIGEST.fullmatch(text) is not None


def is_full(error: BaseException) -> bool:
    """Whether a disk or a quota had no room."""
    return isinstance(error, OSError) and error.errno in FULL


def digest_file(path: str) -> str:
    hashed = hashlib.sha256()
    with open(path, "rb") as file:
        while chunk := file.read(CHUNK):
            hashed.update(chunk)
    return hashed.hexdigest()


class BlobStore:
    """A folder of blobs that many processes, on many hosts, may use at once."""

    def __init__(self, folder: str) -> None:
        self.folder = folder

    def path(self, digest: str) -> str:
        """Raises ValueError for anything but a digest, since digests come from other processes."""
        if not is_digest(digest):
            raise ValueError(f"{digest!r:.80} is not the digest of a blob")
        return os.path.join(self.folder, digest)

    def has(self, digest: str) -> bool:
        return os.path.exists(self.path(digest))

    def reuse(self, digest: str) -> bool:
        """Whether the blob need not be written. Marks it as just stored, so `prune` leaves it.

        An empty file may be what a crash or a purge left of it, and is written again.
        """
        with contextlib.suppress(OSError):
            os.utime(self.path(digest))
        try:
            return self.size(digest) > 0
        except OSError:
            return False

    def size(self, digest: str) -> int:
        return os.path.getsize(self.path(digest))

    def open(self, digest: str) -> BinaryIO:
        path = self.path(digest)
        try:
            return open(path, "rb")
        except FileNotFoundError:
            # NFS remembers that a name was absent, until the folder is opened again.
            with contextlib.suppress(OSError):
                os.close(os.open(self.folder, os.O_RDONLY))
            return open(path, "rb")

    def put(self, *pieces: Bytes) -> str:
        """Store the pieces as one blob, unless it is there already, and return its digest."""
        digest = digest_of(pieces)
        if self.reuse(digest):
            return digest
        with self.writer() as writer:
            for piece in pieces:
                writer.write(piece)
            return writer.commit()

    def writer(self) -> "BlobWriter":
        return BlobWriter(self)


class BlobWriter:
    """One blob, written piece by piece. Closed without `commit`, it leaves nothing behind."""

    def __init__(self, store: BlobStore) -> None:
        self._store = store
        self._hash = hashlib.sha256()
        self._draft = os.path.join(store.folder, f".draft-{os.urandom(8).hex()}")
        with contextlib.suppress(FileExistsError):
            os.mkdir(store.folder)  # Never its parent, or a deleted run would come back in part.
        self._file = open(self._draft, "xb")  # noqa: SIM115

    def write(self, data: Bytes) -> None:
        self._hash.update(data)
        self._file.write(data)

    def commit(self) -> str:
        """Publish the blob under its digest, and return the digest."""
        try:
            digest = self._hash.hexdigest()
            if not self._store.reuse(digest):
                self._publish(self._store.path(digest))
            return digest
        finally:
            self.close()

    def _publish(self, path: str) -> None:
        self._file.flush()
        os.fsync(self._file.fileno())
        self._file.close()
        os.replace(self._draft, path)
        sync(self._store.folder)

    def close(self) -> None:
        with contextlib.suppress(OSError):  # On a full disk, closing fails as writing did.
            self._file.close()
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._draft)

    def __enter__(self) -> "BlobWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def digest_of(pieces: Sequence[Bytes]) -> str:
    hashed = hashlib.sha256()
    for piece in pieces:
        hashed.update(piece)
    return hashed.hexdigest()
