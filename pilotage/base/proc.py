"""The one reader of /proc. It does not use psutil, which a node may not have."""

import contextlib
import os
import re
import signal
import stat
import sys
from collections.abc import Collection, Iterable
from typing import NamedTuple, Optional

PAGE = os.sysconf("SC_PAGE_SIZE")
_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


class Process(NamedTuple):
    pid: int
    parent: int
    state: str
    resident: int  # Bytes of memory.
    traps: bool = False  # Whether it has a handler for SIGTERM.
    born: str = "0"  # Its start, in ticks since boot. A later process with its pid has another.
    threads: int = 1
    cpu: float = 0.0  # Seconds, with those of the children that it has reaped.

    @property
    def ended(self) -> bool:
        return self.state in "ZX"

    @property
    def started(self) -> float:
        """Its start by `system.clock`, to a hundredth of a second."""
        return int(self.born) / _TICKS_PER_SECOND


def read_text(path: str) -> str:
    """A small file that the kernel or a scheduler provides, or "" if it is absent."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read().decode(errors="replace")
    except OSError:
        return ""


def process(pid: int) -> Optional[Process]:
    """None if there is no such process, or no /proc."""
    fields = read_text(f"/proc/{pid}/stat").rpartition(")")[2].split()
    if len(fields) < 32:
        return None
    traps = bool(int(fields[31]) >> (signal.SIGTERM - 1) & 1)
    # A process whose first thread has exited shows as a zombie while its other threads run.
    state = "S" if fields[0] in "ZX" and int(fields[17]) > 1 else fields[0]
    cpu = sum(map(int, fields[11:15])) / _TICKS_PER_SECOND
    resident = int(fields[21]) * PAGE
    return Process(pid, int(fields[1]), state, resident, traps, fields[19], int(fields[17]), cpu)


def name(pid: int) -> str:
    return read_text(f"/proc/{pid}/comm").strip()


def command(pid: int) -> str:
    return read_text(f"/proc/{pid}/cmdline").replace("\0", " ").strip()


def _numbers(pid: int, file: str, names: str) -> dict[str, int]:
    found = re.findall(rf"(?m)^({names}):\s*(\d+)", read_text(f"/proc/{pid}/{file}"))
    return {name: int(number) for name, number in found}


class Memory(NamedTuple):
    own: int
    cache: int  # Pages of mapped files, which the kernel can take back at any time.


def memory(pid: int) -> Memory:
    sizes = _numbers(pid, "status", "RssAnon|RssShmem|RssFile")
    cache = sizes.pop("RssFile", 0)
    return Memory(sum(sizes.values()) * 1024, cache * 1024)


def own_memory(of: Process, *, divided: bool = False) -> int:
    """Its memory without cache. `divided` counts shared pages in part, so forks add up rightly."""
    if sys.platform != "linux":
        return of.resident
    own = memory(of.pid).own
    if divided and (sizes := _numbers(of.pid, "smaps_rollup", "Pss|Pss_File")):
        return min(own, (sizes["Pss"] - sizes.get("Pss_File", 0)) * 1024)
    return own


class Traffic(NamedTuple):
    """Through files, pipes and terminals, with that of the children that it has reaped."""

    read: int
    written: int
    writes: int


def traffic(pid: int) -> Traffic:
    counts = _numbers(pid, "io", "rchar|wchar|syscw")
    return Traffic(*(counts.get(name, 0) for name in ("rchar", "wchar", "syscw")))


class OpenFile(NamedTuple):
    number: int
    path: str  # Or a name such as "pipe:[123]".
    writable: bool


def open_files(pid: int) -> list[OpenFile]:
    files = []
    with contextlib.suppress(OSError):
        for number in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                writable = bool(os.lstat(f"/proc/{pid}/fd/{number}").st_mode & stat.S_IWUSR)
                files.append(OpenFile(int(number), link(f"{pid}/fd/{number}"), writable))
    return files


def boot() -> str:
    """A text that changes at every reboot, or "" without /proc."""
    return read_text("/proc/sys/kernel/random/boot_id").strip()


def link(path: str) -> str:
    """Where a link such as "self/ns/pid" points, or "" if /proc does not have it."""
    try:
        return os.readlink(f"/proc/{path}")
    except OSError:
        return ""


def threads() -> list[int]:
    return [int(thread) for thread in os.listdir("/proc/self/task")]


def _from_ps() -> list[Process]:
    import subprocess

    command = ["ps", "-axo", "pid=,ppid=,state=,rss="]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as ps:
        rows = [line.split() for line in ps.communicate()[0].splitlines()]
    found = (Process(int(a), int(b), state[0], int(rss) * 1024) for a, b, state, rss in rows)
    return [each for each in found if each.pid != ps.pid]


class Table:
    """The processes of this machine, at one moment."""

    def __init__(self, skip: Collection[tuple[int, int]] = ()) -> None:
        """Pass an earlier table's `unrelated()` as `skip`, to save reading those again."""
        self.children: dict[int, list[Process]] = {}
        self._entries: list[tuple[int, int]] = []
        self._skipped = skip
        found: Iterable[Optional[Process]]
        if sys.platform == "linux":
            with os.scandir("/proc") as entries:
                # The inode tells a process from an earlier one with the same number.
                self._entries = [(int(e.name), e.inode()) for e in entries if e.name.isdigit()]
            found = (process(entry[0]) for entry in self._entries if entry not in skip)
        else:
            found = _from_ps()
        for each in filter(None, found):
            self.children.setdefault(each.parent, []).append(each)

    def below(self, pid: int, spare: Collection[int] = ()) -> list[Process]:
        """All descendants of a process, less the trees of the children in `spare`."""
        found = [child for child in self.children.get(pid, ()) if child.pid not in spare]
        for each in found:
            found += self.children.get(each.pid, ())
        return found

    def unrelated(self) -> set[tuple[int, int]]:
        """The processes that are older than this one, and so cannot be its descendants."""
        everyone = [each for group in self.children.values() for each in group]
        ours = next((each.started for each in everyone if each.pid == os.getpid()), 0.0)
        older = {each.pid for each in everyone if each.started < ours}
        return {entry for entry in self._entries if entry[0] in older or entry in self._skipped}
