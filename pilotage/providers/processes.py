"""Processes that outlive the dispatcher, recorded so that a successor can find them."""

import contextlib
import os
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from pilotage.base import proc
from pilotage.launcher import LOG

_RECORD = "process.json"


class Process(msgspec.Struct, frozen=True):
    """The leader of a session. A pid alone may since have gone to another process."""

    name: str  # The name of its allocation.
    pid: int
    born: str  # Its start time.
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
        return self.visible and _start_time(self.pid) == self.born

    def send(self, signal: int) -> None:
        if self.alive:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal)

    def has_survivors(self) -> bool:
        """Whether anything still runs in its session."""
        import psutil

        for pid in psutil.pids():
            with contextlib.suppress(ProcessLookupError, PermissionError):
                if pid and os.getsid(pid) == self.pid and _start_time(pid):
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
    process = Process(name, child.pid, _start_time(child.pid) or "never", *_machine())
    draft = folder / f"{_RECORD}.new"
    try:
        draft.write_bytes(msgspec.json.encode(process))
        draft.replace(folder / _RECORD)
    except OSError:
        child.terminate()  # Without its record, nobody could find it again.
        raise
    return child


def recorded(allocations: Path, prefix: str) -> dict[Path, Process]:
    """The processes of allocations whose names start with `prefix`, by folder. Raises OSError."""
    found = {}
    for path in allocations.glob(f"*/{_RECORD}"):
        with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):  # A power cut tore it.
            process = msgspec.json.decode(path.read_bytes(), type=Process)
            if process.name.startswith(prefix):
                found[path.parent] = process
    return found


def _machine() -> tuple[str, str, str]:
    return socket.gethostname(), proc.boot(), proc.link("self/ns/pid")


def _start_time(pid: int) -> str | None:
    """When a process started, or None if it has ended."""
    if sys.platform == "linux":  # psutil's start times move there when the clock is set.
        found = proc.process(pid)
        return found.born if found and not found.ended else None
    import psutil

    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else str(process.create_time())
    return None
