"""Hears from Linux which files appear in a folder that is too large to list for every job."""

import functools
import os
import struct
from typing import Any, Optional

_WRITTEN, _MOVED_IN, _CREATED, _OVERFLOW = 0x8, 0x80, 0x100, 0x4000
_EVENT = struct.Struct("iIII")


@functools.cache
def _inotify(process: int) -> tuple[Any, int]:
    """One for each process, since closing one takes milliseconds."""
    import ctypes

    library = ctypes.CDLL(None)
    if not hasattr(library, "inotify_init1"):
        return library, -1
    return library, library.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)


class Watch:
    """Only this host's writes are heard."""

    def __init__(self) -> None:
        self._library, self._descriptor = _inotify(os.getpid())
        self._folders: dict[int, str] = {}

    def add(self, folder: str, name: str) -> bool:
        """Whether the folder can be watched. Its files are reported as lying in `name`."""
        events = _WRITTEN | _MOVED_IN | _CREATED
        number = self._library.inotify_add_watch(self._descriptor, os.fsencode(folder), events)
        if number >= 0:
            self._folders[number] = name
        return bool(number >= 0)

    @property
    def usable(self) -> bool:
        return self._descriptor >= 0

    def finish(self) -> Optional[dict[str, bool]]:
        """The paths that were written, and whether each is new. None if some were missed."""
        for number in self._folders:
            self._library.inotify_rm_watch(self._descriptor, number)
        data = b""
        while True:
            try:
                data += os.read(self._descriptor, 2**20)
            except BlockingIOError:
                break
        written: dict[str, bool] = {}
        at = 0
        while at < len(data):
            number, events, _, size = _EVENT.unpack_from(data, at)
            at += _EVENT.size + size
            if events & _OVERFLOW:
                return None
            if size and number in self._folders:
                name = os.fsdecode(data[at - size : at].rstrip(b"\0"))
                path = os.path.join(self._folders[number], name)
                written.setdefault(path, not events & _WRITTEN)
        return written
