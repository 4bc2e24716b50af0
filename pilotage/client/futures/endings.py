"""What happens to open executors when the script ends, however it ends."""

import atexit
import os
import signal
import sys
import threading
import time
from types import FrameType, TracebackType
from typing import Protocol

from pilotage.base.errors import SiteError, Tempfail

GOODBYE = 8.0
"""How long an interrupted script waits for its allocations to be given back."""


class Open(Protocol):
    closed: threading.Event

    def interrupt(self) -> None: ...

    def shutdown(self, wait: bool, cancel_futures: bool) -> None: ...


class Terminated(SystemExit):
    """SIGTERM, raised in the main thread so that `finally` blocks run."""


class _Hooks:
    def __init__(self) -> None:
        self.open: set[Open] = set()
        self.installed = False
        self.interrupted = False
        self.previous = sys.excepthook


_hooks = _Hooks()


def install() -> None:
    if not _hooks.installed:
        _hooks.installed = True
        _hooks.previous, sys.excepthook = sys.excepthook, _on_uncaught
        atexit.register(_at_exit)
        os.register_at_fork(after_in_child=_in_child)
    main = threading.current_thread() is threading.main_thread()
    if main and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _on_sigterm)


def opened(executor: Open) -> None:
    _hooks.interrupted = False  # The script caught it, and carries on.
    _hooks.open.add(executor)


def closed(executor: Open) -> None:
    _hooks.open.discard(executor)


def _interrupt_all() -> None:
    _hooks.interrupted = True
    for executor in _hooks.open.copy():
        executor.interrupt()


def _await_all() -> None:
    deadline = time.monotonic() + GOODBYE + 2
    for executor in _hooks.open.copy():
        executor.closed.wait(max(0.0, deadline - time.monotonic()))


def _on_sigterm(number: int, frame: FrameType | None) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if not _hooks.open:
        signal.raise_signal(signal.SIGTERM)
    _interrupt_all()
    raise Terminated(143)


def _on_uncaught(
    kind: type[BaseException], error: BaseException, traceback: TracebackType | None
) -> None:
    interactive = hasattr(sys, "ps1") or sys.flags.inspect
    if not interactive and isinstance(error, Tempfail | SiteError):
        _interrupt_all()
        _await_all()  # First, so that nothing is printed after the command that resumes the run.
        print(f"pilotage: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    _hooks.previous(kind, error, traceback)
    if not interactive and isinstance(error, KeyboardInterrupt):
        _interrupt_all()
        sys.exit(130)


def _at_exit() -> None:
    try:
        if not _hooks.interrupted:
            for executor in _hooks.open.copy():
                executor.shutdown(wait=True, cancel_futures=False)
        _await_all()
    except (KeyboardInterrupt, Terminated) as error:
        _interrupt_all()
        _await_all()
        sys.stdout.flush()
        os._exit(143 if isinstance(error, Terminated) else 130)  # Too late for `sys.exit`.


def _in_child() -> None:
    _hooks.open.clear()
    if signal.getsignal(signal.SIGTERM) is _on_sigterm:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
