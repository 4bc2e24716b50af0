"""What the guard and the agent share. Each imports this module, and neither imports the other."""

import signal
import struct
from typing import NamedTuple

from pilotage.rundir.ticket import Ticket

END_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
RENEWAL = struct.Struct("d")
MAX_PROCESSES = 4096  # Each job process has a cell in the two arrays of shared memory below.
UNREACHABLE = 69  # The exit code of a worker that never found the dispatcher.


class GuardLink(NamedTuple):
    """What an agent gets from its guard."""

    ticket: Ticket
    folder: str  # The folder that holds the ticket.
    worker: str
    born: float  # When the guard started, in seconds since 1970.
    renewals: int  # A pipe that takes deadlines, and breaks when the guard dies.
    jobs: memoryview  # For each job process, the id of its current job plus one, or 0.
    groups: memoryview  # For each job process, the process group of its current job.
    dead: list[tuple[str, list[int]]]  # Earlier agents, and the jobs that ran when each crashed.
    last: bool  # Whether this agent should only report the dead ones, and then leave.
