"""Every use that the worker makes of the standard library's private names."""

import atexit
import ctypes
import functools
import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, Optional

from pilotage.base import system

forget_exit_handlers = atexit._clear
run_exit_handlers = atexit._run_exitfuncs


def watch_environment(changed: Callable[[bytes, Optional[bytes]], None]) -> None:
    """Have `changed` told of each variable that is set, or removed with the value None.

    `os.environ` looks these two functions up in its module at every use.
    """

    def watched(function: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(function, ("__name__", "__qualname__", "__doc__"))
        def change(name: Any, *value: Any) -> None:
            function(name, *value)
            changed(os.fsencode(name), os.fsencode(value[0]) if value else None)

        return change

    os.putenv, os.unsetenv = watched(os.putenv), watched(os.unsetenv)


def importing() -> bool:
    """Whether this thread is running the body of a module that is being imported."""
    frame: Optional[FrameType] = sys._getframe()
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None


def watch_levels(root_logger: Any) -> None:
    """Any change of a logger's level empties every logger's cache, so leave a mark in one."""
    root_logger._cache[None] = False


def levels_changed(root_logger: Any) -> bool:
    return None not in root_logger._cache


class NumberVariable:
    """An environment variable that changes with every job.

    `os.environ` would leak memory, because the C library never frees what `setenv` replaces.
    """

    def __init__(self, name: bytes) -> None:
        self._name = name
        self._prefix = name + b"="
        self._mirror: dict[bytes, bytes] = vars(os.environ)["_data"]
        self._buffer = ctypes.create_string_buffer(self._prefix, 64)
        self.attach()

    def attach(self) -> None:
        """Put it back in the environment, after anything may have set or removed that name."""
        self._number = -1
        system.LIBC.putenv(self._buffer)

    def set(self, number: int) -> None:
        if number != self._number:
            self._number = number
            self._mirror[self._name] = text = b"%d" % number
            self._buffer.value = self._prefix + text
