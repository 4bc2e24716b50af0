"""Decides how long to wait for the processes that a command leaves running.

They may be finishing its work, as `gzip` is in `cmd > >(gzip > out.gz)`, or be a server that never
ends. So they are waited for while they do anything, and stopped once they have long been idle.
"""

import os
import re
import signal
from collections.abc import Sequence
from typing import NamedTuple, Optional

from pilotage.base import proc
from pilotage.patterns import syntax

IDLE = 30.0
"""Seconds without any work, after which they are taken for a server."""

SLOW = 600.0
"""Seconds without real work, after which those that still write a little fail the job."""

_BUSY_CPU = 0.05  # Of one core. An idle server that polls uses less.
_BUSY_BYTES = 2**20
_WAKE_UP = 8  # The most bytes with which a server's threads wake each other.
_OWN_KILL = 1.0  # Seconds after the shell's end in which a SIGKILL is taken for the command's own.
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGPIPE)

WAIT, STOP, GIVE_UP = "wait", "stop", "give up"


class Usage(NamedTuple):
    """What all the leftovers have done so far."""

    cpu: float
    read: int
    written: int


def usage(processes: Sequence[proc.Process]) -> Usage:
    read = written = 0
    for each in processes:
        counts = proc.traffic(each.pid)
        read += counts.read
        if each.threads == 1 or counts.written > _WAKE_UP * counts.writes:
            written += counts.written
    return Usage(sum(each.cpu for each in processes), read, written)


class Watch:
    """The rule itself, without I/O."""

    def __init__(self, now: float, used: Usage, asleep_until: float = 0.0) -> None:
        self._mark = used  # The usage when they last wrote or were busy.
        self._active = self._busy = max(now, asleep_until)
        self._marked = now

    def look(self, now: float, used: Usage) -> str:
        cpu, read, written = (abs(new - old) for new, old in zip(used, self._mark))
        busy = cpu > _BUSY_CPU * (now - self._marked) or read + written > _BUSY_BYTES
        if busy or written:
            self._mark, self._marked, self._active = used, now, max(now, self._active)
        if busy:
            self._busy = max(now, self._busy)
        if now - self._active >= IDLE:
            return STOP
        return GIVE_UP if now - self._busy >= SLOW else WAIT


def asleep_until(processes: Sequence[proc.Process]) -> float:
    """When the last background shell will go on, as in `(sleep 60; work) &`, if that is soon."""
    ends = [0.0]
    for each in processes:
        found = re.fullmatch(r"(?:\S*/)?sleep (\d+\.?\d*)([sm]?)", proc.command(each.pid))
        if found and each.parent != os.getpid():
            seconds = float(found[1]) * (60 if found[2] == "m" else 1)
            if seconds < SLOW:
                ends.append(each.started + seconds)
    return max(ends)


def unfinished(processes: Sequence[proc.Process], directory: str, outputs: Sequence[str]) -> str:
    """Why stopping these idle processes would lose work, or "" if nothing suggests that."""
    files = {each.pid: proc.open_files(each.pid) for each in processes}
    written = {file.path for held in files.values() for file in held if file.writable}
    root = os.path.realpath(directory)
    for pattern in outputs:
        folder, name = os.path.split(pattern)
        fixed = syntax.literal(folder)
        above = os.path.realpath(os.path.join(root, fixed or ""))
        parts = (pattern if fixed is None else name).split("/")
        for path in filter(os.path.isabs, written):
            names = os.path.relpath(path, above).split("/")
            if names[0] != ".." and len(names) >= len(parts) and syntax.covers(parts, names):
                return f"the output {pattern!r} still open"
    ours = {file.path for file in proc.open_files(os.getpid())}
    for held in files.values():
        for file in held:
            # The end of a pipe whose writers have all gone is input that was not dealt with.
            if (
                file.number == 0
                and file.path.startswith("pipe:")
                and file.path not in written | ours
            ):
                return "input still to handle"
    return ""


def failure(code: int, after: float, complained: bool) -> Optional[int]:
    """A leftover's exit code if it fails the job, `after` seconds since the shell ended."""
    number = -code if code < 0 else code - 128
    if number in _STOP_SIGNALS or (number == signal.SIGKILL and after < _OWN_KILL):
        return None  # The command stopped it.
    # A silent 1 is how `grep` says that nothing matched.
    return None if code == 0 or (code == 1 and not complained) else code


def names(processes: Sequence[proc.Process]) -> str:
    return ", ".join(sorted({proc.name(each.pid) for each in processes} - {""})[:4])
