"""Processes that outlive the dispatcher, recorded so that a successor can find them."""

import contextlib
import os
import socket
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from pilotage.launcher import LOG

_RECORD = "process.json"


class Process(msgspec.Struct, frozen=True):
    """The leader of a session. A pid alone may since have gone to another process."""

    name: str  # Its allocation's.
    pid: int
    born: str
    host: str
    boot: str
    namespace: str

    @property
    def visible(self) -> bool:
        """Whether its pid means here what it meant where it started."""
        return (self.host, self.boot, self.namespace) == _machine()

    @property
    def rebooted(self) -> bool:
        host, boot, _ = _machine()
        return self.host == host and self.boot != boot

    @property
    def alive(self) -> bool:
        return self.visible and _born(self.pid) == self.born

    def send(self, signal: int) -> None:
        if self.alive:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal)

    def has_survivors(self) -> bool:
        """Whether anything still runs in its session."""
        import psutil

        for pid in psutil.pids():
            with contextlib.suppress(ProcessLookupError, PermissionError):
                if pid and os.getsid(pid) == self.pid and _born(pid):
                    return True
        return False


def start(
    name: str, folder: Path, command: Sequence[str], environment: Mapping[str, str] | None = None
) -> subprocess.Popen[bytes]:
    """Run a command in a session of its own, with its output in the log. Raises OSError."""
    with open(folder / LOG, "ab") as log:
        child = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=folder,
            env=environment,
            start_new_session=True,
        )
    process = Process(name, child.pid, _born(child.pid) or "never", *_machine())
    draft = folder / f"{_RECORD}.new"
    try:
        draft.write_bytes(msgspec.json.encode(process))
        draft.replace(folder / _RECORD)
    except OSError:
        child.terminate()  # Nobody could find it again.
        raise
    return child


def recorded(allocations: Path, prefix: str) -> dict[Path, Process]:
    """The processes of allocations whose names start with `prefix`, by folder. Raises OSError."""
    found = {}
    for path in allocations.glob(f"*/{_RECORD}"):
        with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):  # Torn by a power cut.
            process = msgspec.json.decode(path.read_bytes(), type=Process)
            if process.name.startswith(prefix):
                found[path.parent] = process
    return found


def _machine() -> tuple[str, str, str]:
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return socket.gethostname(), boot, os.readlink("/proc/self/ns/pid")
    except FileNotFoundError:
        return socket.gethostname(), "", ""


def _born(pid: int) -> str | None:
    """When a process started, or None if it has ended."""
    if os.path.exists("/proc/self/stat"):
        # psutil is slow to import, and its start times move when the clock is set.
        try:
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        except (FileNotFoundError, ProcessLookupError):
            return None
        return None if fields[0] in (b"Z", b"X") else fields[19].decode()
    import psutil

    try:
        process = psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else str(process.create_time())
    except psutil.Error:
        return None
