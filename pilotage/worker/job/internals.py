"""Every use that the worker makes of the standard library's private names."""

import atexit
import ctypes
import os

from pilotage.base import system

forget_exit_handlers = atexit._clear
run_exit_handlers = atexit._run_exitfuncs


class NumberVariable:
    """An environment variable that changes with every job.

    `os.environ` would leak memory, because the C library never frees what `setenv` replaces.
    """

    def __init__(self, name: bytes) -> None:
        self._name = name
        self._prefix = name + b"="
        self._number = -1
        self._mirror: dict[bytes, bytes] = vars(os.environ)["_data"]
        self._buffer = ctypes.create_string_buffer(self._prefix, 64)
        system.LIBC.putenv(self._buffer)

    def set(self, number: int) -> None:
        if number != self._number:
            self._number = number
            self._mirror[self._name] = text = b"%d" % number
            self._buffer.value = self._prefix + text
