"""Small files that are whole or absent after a crash."""

import os
from contextlib import suppress

from pilotage.base.syncing import sync

STAGING = ".new-"


def staging_path(folder: str) -> str:
    """A name that no process on any host will also choose."""
    return os.path.join(folder, STAGING + os.urandom(8).hex())


def open_private(path: str, flags: int) -> int:
    """An `opener` for files that only their owner may read."""
    return os.open(path, flags, 0o600)


def write_new(path: str, data: bytes) -> None:
    with open(path, "xb", opener=open_private) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def replace(path: str, data: bytes) -> None:
    folder = os.path.dirname(path)
    staged = staging_path(folder)
    try:
        write_new(staged, data)
        os.replace(staged, path)
    finally:
        remove(staged)
    sync(folder)


def remove(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)


def sync_data(descriptor: int) -> None:
    getattr(os, "fdatasync", os.fsync)(descriptor)
