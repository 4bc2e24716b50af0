"""A worker's first process: it outlives the agent, and kills the jobs that the agent cannot.

Once the agent runs, the guard touches no file, so a hung file system cannot stop it.
"""

import mmap
import os
import select
import signal
import sys
import time
from collections.abc import Callable
from typing import NoReturn, Optional

from pilotage.base import proc, system
from pilotage.base.errors import limit_reached
from pilotage.rundir.ticket import Ticket
from pilotage.worker.deadline import FREEZE, KILL, RUN, Deadline
from pilotage.worker.guard_link import END_SIGNALS, MAX_PROCESSES, RENEWAL, UNREACHABLE, GuardLink

_CRASHED = 70
_BAD_TICKET = 78
_STARTUP = 120.0  # Seconds for the agent to load from a busy file system.
_LEAVING_TIME = 45.0  # Seconds for the agent to leave after a signal.
_RESTARTS = 10  # The most agents that may crash within `_RESTART_WINDOW` seconds.
_RESTART_WINDOW = 60.0


def main(ticket_path: str, run_agent: Callable[[GuardLink], int]) -> int:
    born = time.time()
    try:
        with open(ticket_path, encoding="utf-8") as file:
            ticket = Ticket.from_json(file.read())
    except (OSError, ValueError, TypeError) as error:
        system.log(f"cannot use the ticket {ticket_path}: {error}")
        return _BAD_TICKET
    folder = os.path.dirname(os.path.abspath(ticket_path))
    system.adopt_orphans()
    signals = system.signal_pipe((*END_SIGNALS, signal.SIGCHLD, signal.SIGCONT))
    dead: list[tuple[str, list[int]]] = []
    deaths: list[float] = []
    last = False
    while True:
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        jobs, groups = (memoryview(mmap.mmap(-1, 8 * MAX_PROCESSES)).cast("q") for _ in range(2))
        link = GuardLink(
            ticket, folder, os.urandom(8).hex(), born, writer, jobs, groups, dead, last
        )
        sys.stdout.flush()
        # Until the agent has its own handlers, a signal meant for it would be lost.
        signal.pthread_sigmask(signal.SIG_BLOCK, END_SIGNALS)
        agent = os.fork()
        if not agent:
            os.close(reader)
            _become_agent(run_agent, link)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, END_SIGNALS)
        os.close(writer)
        os.set_blocking(reader, False)
        code, signalled = _watch(agent, reader, signals, link)
        if not system.LINUX:
            system.send((-group for group in groups if group), signal.SIGKILL)
        system.kill_and_reap_all()
        os.close(reader)
        if code in (0, UNREACHABLE) and not last:
            return code or 0
        if last:
            return _CRASHED
        blameless = code is None or signalled
        suspects = [] if blameless else [job - 1 for job in jobs if job]
        dead = [*dead[-_RESTARTS:], (link.worker, suspects)]
        now = system.clock()
        deaths = [at for at in deaths if now - at < _RESTART_WINDOW] + [now]
        last = signalled or len(deaths) > _RESTARTS


def _become_agent(run_agent: Callable[[GuardLink], int], link: GuardLink) -> NoReturn:
    code = _CRASHED
    try:
        code = run_agent(link)
    except BaseException as error:
        import traceback

        system.log(f"the agent crashed: {limit_reached(error) or traceback.format_exc()}")
    finally:
        os._exit(code)


def _watch(agent: int, renewals: int, signals: int, link: GuardLink) -> tuple[Optional[int], bool]:
    """Return the agent's exit code (None if its deadline passed), and whether a signal came."""
    now = system.clock()
    deadline = Deadline(now + max(_STARTUP, link.ticket.lease), now)
    signalled: Optional[float] = None
    frozen: set[int] = set()
    poll = system.poller(select.POLLIN, renewals, signals)
    while True:
        now = system.clock()
        deadline.check(now)
        if data := system.read_ready(renewals):
            deadline.renew(RENEWAL.unpack(data[-RENEWAL.size :])[0])
        state = deadline.check(now)
        if state == FREEZE:
            _freeze(agent, frozen)
        elif state == RUN:
            system.send(frozen, signal.SIGCONT)
            frozen.clear()
        if set(system.read_ready(signals)) & set(END_SIGNALS):
            signalled = signalled or now
            system.send([agent], signal.SIGTERM)
        code = system.reap()[0].get(agent)
        if code is not None or state == KILL or (signalled and now > signalled + _LEAVING_TIME):
            return code, signalled is not None
        # A scheduler wakes processes one by one, and may wake a job after we have stopped it.
        due = now + 0.02 if state == FREEZE else deadline.next_check(now)
        poll.poll(max(0.0, due - system.clock()) * 1000)


def _freeze(agent: int, frozen: set[int]) -> None:
    found = [job for job in proc.Table().below(os.getpid()) if job.pid != agent]
    system.send((job.pid for job in found if job.state != "T"), signal.SIGSTOP)
    frozen.intersection_update(job.pid for job in found)
    frozen.update(job.pid for job in found)
