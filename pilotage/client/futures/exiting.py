"""What happens to open executors when the script ends, however it ends."""

import atexit
import functools
import os
import signal
import sys
import threading
import time
from types import FrameType
from typing import Any, Protocol

from pilotage.base.errors import DataError, SiteError, Tempfail
from pilotage.client.futures import asked, freeing

LEAVE_TIMEOUT = 8.0
"""How long an interrupted script waits for its allocations to be given back."""


class Open(Protocol):
    closed: threading.Event

    def interrupt(self) -> None: ...

    def shutdown(self, wait: bool, cancel_futures: bool) -> None: ...


class Terminated(SystemExit):
    """SIGTERM, raised in the main thread so that `finally` blocks run."""


open_executors: set[Open] = set()
is_exiting = False
_interrupted = False


@functools.cache
def _install_once() -> None:
    sys.excepthook = functools.partial(_on_uncaught, sys.excepthook)
    atexit.register(_at_exit)
    os.register_at_fork(after_in_child=_in_child)


def install() -> None:
    _install_once()
    main = threading.current_thread() is threading.main_thread()
    if main and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _on_sigterm)


def opened(executor: Open) -> None:
    global _interrupted
    _interrupted = False  # The script caught the interrupt, and carries on.
    open_executors.add(executor)


def _interrupt_all() -> None:
    global _interrupted
    _interrupted = True
    for executor in open_executors.copy():
        executor.interrupt()


def _await_all() -> None:
    deadline = time.monotonic() + LEAVE_TIMEOUT + 2
    for executor in open_executors.copy():
        executor.closed.wait(max(0.0, deadline - time.monotonic()))


def _on_sigterm(number: int, frame: FrameType | None) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if not open_executors:
        signal.raise_signal(signal.SIGTERM)
    _interrupt_all()
    raise Terminated(143)


def _on_uncaught(previous: Any, kind: type, error: BaseException, traceback: object) -> None:
    interactive = hasattr(sys, "ps1") or sys.flags.inspect
    if not interactive and isinstance(error, Tempfail | SiteError):
        _interrupt_all()
        _await_all()  # First, so that nothing is printed after the command that resumes the run.
        print(f"pilotage: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    previous(kind, error, traceback)
    if not interactive and isinstance(error, KeyboardInterrupt):
        _interrupt_all()
        sys.exit(130)


def _at_exit() -> None:
    global is_exiting
    is_exiting = True
    try:
        if not _interrupted:
            for executor in open_executors.copy():
                executor.shutdown(wait=True, cancel_futures=False)
        _await_all()
        if not _interrupted:
            from pilotage.client.identity import large

            is_sound = asked.end_all(lambda text: print(f"pilotage: {text}", file=sys.stderr))
            if large.missed or not is_sound:
                _set_exit_code(DataError.exit_code)
            elif not hasattr(sys, "last_value"):  # Python sets it after an uncaught exception.
                freeing.free_all()
    except (KeyboardInterrupt, Terminated) as error:
        _interrupt_all()
        _await_all()
        sys.stdout.flush()
        os._exit(143 if isinstance(error, Terminated) else 130)  # Too late for `sys.exit`.


def _set_exit_code(code: int) -> None:
    """`os._exit` would skip the script's own exit handlers, and lose what its open files hold."""
    import ctypes

    library = ctypes.CDLL(None)
    library["__cxa_atexit"](library._exit, ctypes.c_void_p(code), None)


def _in_child() -> None:
    open_executors.clear()
    if signal.getsignal(signal.SIGTERM) is _on_sigterm:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
