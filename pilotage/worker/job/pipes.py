"""What the agent and a job process say to each other, and the job process's end of it.

The agent writes a batch of jobs to one pipe, and a numbered claim for each to another. A job
starts only when its claim has been read. The agent can read claims too, so it can always take back
exactly the jobs that have not started, and after a crash it knows which one had.

Each report is written at once, so that a later crash cannot lose it, but the agent reads reports
only when the `wakeup` socket tells it to. After a job that printed, the process waits until the
agent has read the output, so that none is attributed to the next job.
"""

import marshal
import os
import select
import struct
import threading
from typing import Any, NamedTuple, Optional

from pilotage.base.system import poller

NUMBER = struct.Struct("I")

# Besides verdicts, a report may start with one of these.
PROGRESS = "progress"
PREPARED = "prepared"  # The setup function has returned, and the job's own time begins.
SUBMIT, AWAIT, CANCEL = "submit", "await", "cancel"  # What a job asks about its children.


class Descriptors(NamedTuple):
    """One side's descriptors."""

    orders: int
    claims: int
    reports: int
    wakeup: int
    kill_pipe: int
    stdout: int  # The reading ends. The job process only polls them.
    stderr: int
    news: int  # The ends of the children that a job has submitted.


class Task(NamedTuple):
    """One job, as a job process needs it."""

    job: int
    attempt: int
    payload: bytes
    more: Optional[dict[str, Any]]  # What only some jobs have: see `ProcessConfigBuilder.row`.

    def variables(self) -> dict[str, str]:
        """Those of Pilotage's variables that differ from its process's."""
        more = self.more or {}
        memory = {"PILOTAGE_MEMORY_MB": str(more["memory"] >> 20)} if "memory" in more else {}
        return {**more.get("variables", {}), **memory}


def frame(value: Any) -> bytes:
    data = marshal.dumps(value)
    return NUMBER.pack(len(data)) + data


def read_frame(descriptor: int) -> Any:
    """Wait for one whole frame, and read no further."""

    def read(size: int) -> bytearray:
        data = bytearray()
        while len(data) < size:
            if not (piece := os.read(descriptor, size - len(data))):
                raise EOFError
            data += piece
        return data

    return marshal.loads(read(NUMBER.unpack(read(NUMBER.size))[0]))


def unframe(buffer: bytes) -> tuple[list[Any], bytes]:
    """The whole frames at the start of a buffer, and the rest of it."""
    values, start, size = [], 0, len(buffer)
    while start + 4 <= size:
        end = start + 4 + NUMBER.unpack_from(buffer, start)[0]
        if end > size:
            break
        values.append(marshal.loads(buffer[start + 4 : end]))
        start = end
    return values, buffer[start:]


class AgentLink:
    """A job process's connection to its agent."""

    def __init__(self, ends: Descriptors) -> None:
        self._ends = ends
        self._orders = open(ends.orders, "rb", closefd=False)  # noqa: SIM115
        self._lock = threading.Lock()
        self._unseen = False
        self._claims = poller(select.POLLIN, ends.claims)
        self._room = poller(select.POLLOUT, ends.reports)
        self._printed = poller(select.POLLIN, ends.stdout, ends.stderr)

    def claim(self) -> Optional[int]:
        """Wait for the number of the next job. None says that there will be no more."""
        while True:
            try:
                data = os.read(self._ends.claims, 4)
            except BlockingIOError:
                self.wake_agent()
                self._claims.poll()
            else:
                return NUMBER.unpack(data)[0] if data else None

    def batch(self) -> Any:
        return marshal.loads(self._orders.read(NUMBER.unpack(self._orders.read(4))[0]))

    def wake_agent(self) -> None:
        if self._unseen:
            self._unseen = False
            os.write(self._ends.wakeup, b".")

    def tell(self, report: tuple[Any, ...]) -> None:
        data = frame(report)
        with self._lock:
            while True:
                try:  # noqa: SIM105  (`suppress` costs as much as the write.)
                    data = data[os.write(self._ends.reports, data) :]
                except BlockingIOError:
                    pass
                self._unseen = True
                if not data:
                    return
                self.wake_agent()
                self._room.poll()

    def finish(self, outcome: tuple[Any, ...], urgent: bool) -> None:
        printed = bool(self._printed.poll(0))
        self.tell((*outcome, printed))
        if printed or urgent:
            self.wake_agent()
        if printed:
            os.read(self._ends.wakeup, 1)
