"""The file in which a worker leaves what it could not deliver. Everything here blocks."""

import contextlib
import os
from collections.abc import Iterable

from pilotage.wire.frames import encode
from pilotage.wire.messages import Message


def append(folder: str, worker: str, messages: Iterable[Message]) -> None:
    """Add all the messages durably, or raise OSError and leave no torn frame behind."""
    with contextlib.suppress(FileExistsError):
        os.mkdir(folder)  # Never its parent, or a deleted run would come back in part.
    descriptor = os.open(os.path.join(folder, worker), os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        whole = os.lseek(descriptor, 0, os.SEEK_END)
        try:
            for message in messages:
                data = memoryview(encode(message))
                while data:
                    data = data[os.write(descriptor, data) :]
            if os.lseek(descriptor, 0, os.SEEK_CUR) > whole:
                os.fsync(descriptor)
        except OSError:
            with contextlib.suppress(OSError):
                os.ftruncate(descriptor, whole)
            raise
    finally:
        os.close(descriptor)
