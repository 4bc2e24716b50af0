"""What the worker needs from the operating system: a clock, and control of process trees."""

import contextlib
import ctypes
import fcntl
import functools
import os
import signal
import sys
import time
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple, Optional

LINUX = sys.platform == "linux"
PYTHON = ".".join(map(str, sys.version_info[:3]))
LIBC = ctypes.CDLL(None)
RUSAGE_UNIT = 1024 if LINUX else 1

# Leases pass while a machine sleeps, and all of a node's processes must read the same clock.
clock: Callable[[], float] = functools.partial(
    time.clock_gettime, getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
)

_PAGE = os.sysconf("SC_PAGE_SIZE")
_PR_SET_CHILD_SUBREAPER = 36
_F_SETSIG = 10
_SRUN_PATIENCE = 10.0  # For an srun to have its tasks killed.

_warned: dict[tuple[int, float], float] = {}  # When each srun got SIGTERM, by pid and start.


class Process(NamedTuple):
    pid: int
    parent: int
    state: str
    resident: int
    traps: bool = False  # It has a handler for SIGTERM.
    started: float = 0.0  # By `clock`, to a hundredth of a second.


def say(text: str) -> None:
    """Write a line in the allocation's log, which may be on a full disk."""
    with contextlib.suppress(OSError):
        line = f"{time.strftime('%Y-%m-%d %H:%M:%S')} pilotage worker: {text}\n"
        os.write(2, line.encode(errors="backslashreplace"))


def adopt_orphans() -> None:
    """Keep descendants in our tree when their parents exit, however they detach themselves."""
    if LINUX:
        LIBC.prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def arm_lifeline(reader: int) -> None:
    """When this pipe's writer dies, Linux kills the group that `tie` named. No code has to run."""
    if LINUX:
        fcntl.fcntl(reader, _F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(reader, fcntl.F_SETFL, os.O_ASYNC)


def tie(reader: int, group: int) -> None:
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


def read_ready(descriptor: int, size: int = 2**16) -> bytes:
    """What a non-blocking descriptor holds, which may be nothing."""
    try:
        return os.read(descriptor, size)
    except (BlockingIOError, ConnectionResetError):
        return b""


def _read(path: str) -> bytes:
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, 4096)
        finally:
            os.close(descriptor)
    except OSError:
        return b""


def _stat(pid: int) -> Optional[Process]:
    fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    if len(fields) < 32:
        return None
    traps = bool(int(fields[31]) >> (signal.SIGTERM - 1) & 1)
    # A process whose first thread has exited shows as a zombie while its other threads run.
    state = "S" if fields[0] == b"Z" and int(fields[17]) > 1 else fields[0].decode()
    started = int(fields[19]) / os.sysconf("SC_CLK_TCK")
    return Process(pid, int(fields[1]), state, int(fields[21]) * _PAGE, traps, started)


def _ps() -> list[Process]:
    import subprocess

    command = ["ps", "-axo", "pid=,ppid=,state=,rss="]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as ps:
        rows = [line.split() for line in ps.communicate()[0].splitlines()]
    found = (Process(int(a), int(b), state[0], int(rss) * 1024) for a, b, state, rss in rows)
    return [process for process in found if process.pid != ps.pid]


class Table:
    """The processes of this machine, at one moment."""

    def __init__(self, skip: Collection[tuple[int, int]] = ()) -> None:
        """`skip` is an earlier table's `strangers`, which saves reading about them again."""
        self.children: dict[int, list[Process]] = {}
        self._entries: list[tuple[int, int]] = []
        self._skipped = skip
        found: Iterable[Optional[Process]]
        if LINUX:
            with os.scandir("/proc") as entries:
                # The inode tells a process from an earlier one with the same number.
                self._entries = [(int(e.name), e.inode()) for e in entries if e.name.isdigit()]
            found = (_stat(entry[0]) for entry in self._entries if entry not in skip)
        else:
            found = _ps()
        for process in filter(None, found):
            self.children.setdefault(process.parent, []).append(process)

    def below(self, pid: int, spare: Collection[int] = ()) -> list[Process]:
        """All descendants of a process, less the trees of the children in `spare`."""
        found = [child for child in self.children.get(pid, ()) if child.pid not in spare]
        for process in found:
            found += self.children.get(process.pid, ())
        return found

    def strangers(self) -> set[tuple[int, int]]:
        """The processes that are certainly not ours: those that are older than we are."""
        everyone = [process for group in self.children.values() for process in group]
        born = next((process.started for process in everyone if process.pid == os.getpid()), 0.0)
        older = {process.pid for process in everyone if process.started < born}
        return {entry for entry in self._entries if entry[0] in older or entry in self._skipped}


def send(pids: Iterable[int], number: int) -> None:
    """Signal processes that may have gone. A negative number is a group."""
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def kill_below(spare: Collection[int] = ()) -> bool:
    """Kill this process's descendants, and say whether all of them were dead already."""
    found = Table().below(os.getpid(), spare)
    send((process.pid for process in found if not _ends_its_step(process)), signal.SIGKILL)
    return all(process.state == "Z" for process in found)


def _ends_its_step(process: Process) -> bool:
    """An srun's tasks are not our descendants. They outlive its SIGKILL, and not its SIGTERM."""
    if _read(f"/proc/{process.pid}/comm") != b"srun\n":
        return False
    identity = process.pid, process.started
    if identity not in _warned:
        _warned[identity] = clock()
        send([process.pid], signal.SIGTERM)
        send([process.pid], signal.SIGCONT)
    return clock() - _warned[identity] < _SRUN_PATIENCE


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
    """Return when no descendant is left. For a process that adopts orphans, that is exact."""
    pause = 0.001
    while reap()[1]:
        kill_below()
        time.sleep(pause)
        pause = min(0.2, pause * 2)


def proportional_size(process: Process) -> int:
    """Its memory, with pages that it shares counted in part, as forked workers need."""
    for line in _read(f"/proc/{process.pid}/smaps_rollup").splitlines():
        if line.startswith(b"Pss:"):
            return int(line.split()[1]) * 1024
    return process.resident


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
