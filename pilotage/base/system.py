"""What the worker needs from the operating system: a clock, and control of process trees."""

import contextlib
import ctypes
import fcntl
import functools
import os
import select
import signal
import sys
import time
from collections.abc import Callable, Collection, Iterable
from typing import Optional

from pilotage.base import proc

LINUX = sys.platform == "linux"
PYTHON = ".".join(map(str, sys.version_info[:3]))
LIBC = ctypes.CDLL(None)
RUSAGE_UNIT = 1024 if LINUX else 1

# Leases pass while a machine sleeps, and all of a node's processes must read the same clock.
clock: Callable[[], float] = functools.partial(
    time.clock_gettime, getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
)

_PR_SET_CHILD_SUBREAPER = 36
_F_SETSIG = 10
_SRUN_PATIENCE = 10.0  # Seconds for an srun to have its tasks killed.

_warned: dict[tuple[int, float], float] = {}  # When each srun got SIGTERM, by pid and start.


def log(text: str) -> None:
    """Write a line in the allocation's log, which may be on a full disk."""
    with contextlib.suppress(OSError):
        line = f"{time.strftime('%Y-%m-%d %H:%M:%S')} pilotage worker: {text}\n"
        os.write(2, line.encode(errors="backslashreplace"))


def adopt_orphans() -> None:
    """Keep descendants in our tree when their parents exit, however they detach themselves."""
    if LINUX:
        LIBC.prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def arm_kill_pipe(reader: int) -> None:
    """Have Linux itself kill a process group when the writer of this pipe dies."""
    if LINUX:
        fcntl.fcntl(reader, _F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(reader, fcntl.F_SETFL, os.O_ASYNC)


def aim_kill_pipe(reader: int, group: int) -> None:
    """Name the process group that an armed pipe kills."""
    if LINUX:
        with contextlib.suppress(ProcessLookupError):
            fcntl.fcntl(reader, fcntl.F_SETOWN, -group)


def signal_pipe(numbers: Iterable[int]) -> int:
    """A descriptor from which these signals can be read, a byte each."""
    reader, writer = os.pipe()
    os.set_blocking(reader, False)
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    for number in numbers:
        signal.signal(number, lambda *_: None)
    return reader


def poller(events: int, *descriptors: int) -> "select.poll":
    poll = select.poll()
    for descriptor in descriptors:
        poll.register(descriptor, events)
    return poll


def read_ready(descriptor: int, size: int = 2**16) -> bytes:
    """What a non-blocking descriptor holds, which may be nothing."""
    try:
        return os.read(descriptor, size)
    except (BlockingIOError, ConnectionResetError):
        return b""


def send(pids: Iterable[int], number: int) -> None:
    """Signal processes that may have gone. A negative number is a group."""
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def kill_below(spare: Collection[int] = ()) -> bool:
    """Kill this process's descendants, and say whether all of them were dead already."""
    found = proc.Table().below(os.getpid(), spare)
    send((process.pid for process in found if not _ends_its_step(process)), signal.SIGKILL)
    return all(process.ended for process in found)


def _ends_its_step(process: proc.Process) -> bool:
    """Give an srun time to end its tasks on SIGTERM, since they would outlive its SIGKILL."""
    if proc.name(process.pid) != "srun":
        return False
    identity = process.pid, process.started
    if identity not in _warned:
        _warned[identity] = clock()
        send([process.pid], signal.SIGTERM)
        send([process.pid], signal.SIGCONT)
    return clock() - _warned[identity] < _SRUN_PATIENCE


def dead_child() -> Optional[int]:
    """The pid of a dead child, without reaping it. 0 if all are alive, None if there are none."""
    if not hasattr(os, "waitid"):
        return 0
    try:
        found = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return None
    return found.si_pid if found else 0


def reap() -> tuple[dict[int, int], bool]:
    """The exit codes of the children that have ended, and whether any child is left."""
    codes = {}
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            codes[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    except ChildProcessError:
        return codes, False
    return codes, True


def kill_and_reap_all() -> None:
    """Kill until no descendant is left. The caller must adopt orphans, or some can escape."""
    pause = 0.001
    while reap()[1]:
        kill_below()
        time.sleep(pause)
        pause = min(0.2, pause * 2)


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
