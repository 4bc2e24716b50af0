"""The worker's loop. It joins the leases, the connection, the job processes and the guard."""

import contextlib
import gc
import os
import signal
from typing import Optional

from pilotage.base import system
from pilotage.base.errors import PilotageError
from pilotage.base.loop import Loop
from pilotage.rundir.layout import Layout
from pilotage.rundir.ticket import KEY, SPOOL
from pilotage.wire import messages as m
from pilotage.wire import tls
from pilotage.worker.agent import resources
from pilotage.worker.agent.delivery import Delivery
from pilotage.worker.agent.leases import Leases
from pilotage.worker.agent.link import Link, sees_run
from pilotage.worker.agent.process_config import ProcessConfigBuilder
from pilotage.worker.agent.processes import JobProcesses
from pilotage.worker.agent.relay import Relay
from pilotage.worker.guard_link import END_SIGNALS, RENEWAL, UNREACHABLE, GuardLink

_FIRST_CONNECTION = 20.0
_SIGNAL_GRACE = 10.0  # Well inside the 30 s for which SLURM waits by default.
_CLEANUP = 5.0  # Seconds for the code after a setup function's `yield`.
_EXIT_WAIT = 1.0  # Seconds for the dispatcher to acknowledge the last results.
_EXIT_WAIT_UPLOADS = 10.0  # The same, while results' files are still being uploaded.


def run(guard: GuardLink) -> int:
    """Run jobs until it is time to leave, and return the exit code."""
    try:
        agent = _Agent(guard)
    except (PilotageError, OSError) as error:
        system.log(f"cannot start: {error}")
        return UNREACHABLE
    return agent.run()


class _Agent:
    def __init__(self, guard: GuardLink) -> None:
        self._guard = guard
        self._signals = system.signal_pipe((*END_SIGNALS, signal.SIGCHLD, signal.SIGCONT))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, END_SIGNALS)
        system.adopt_orphans()
        ticket, layout = guard.ticket, Layout(guard.ticket.run)
        key = os.path.join(guard.folder, KEY)
        context = tls.peer_context(key if os.path.exists(key) else layout.peer_key)
        own_spool = os.path.join(guard.folder, SPOOL)
        with contextlib.suppress(OSError):
            os.makedirs(own_spool, exist_ok=True)
        shared = sees_run(ticket)
        cgroup = resources.Cgroup()
        grant = resources.detect(ticket, os.environ, cgroup, guard.born)
        self._began = now = system.clock()
        # The scheduler may have granted much less time than the ticket asked for.
        walltime = min(filter(None, (ticket.walltime, grant.walltime)), default=0.0)
        self._grace = min(30.0, walltime / 12)
        hello = self._hello(grant, shared)
        obituaries = tuple(m.Obituary(*dead) for dead in guard.dead)
        self._leases = leases = Leases(hello, now, ticket.idle, obituaries, staging=not shared)
        self._loop = loop = Loop()
        self._link = Link(ticket, context, leases, loop, self._receive)
        self._delivery = Delivery(leases, loop, layout.spool if shared else own_spool)
        self._files = files = self._delivery.files
        configs = ProcessConfigBuilder(guard, grant, shared, files.blobs if files else layout.blobs)
        finish = leases.finish if shared else self._delivery.finish
        self._processes = JobProcesses(leases, configs, loop, cgroup, Relay(leases, files), finish)
        self._told = self._drained = 0.0
        self._signalled = self._terminated = False
        self._exit_began: Optional[float] = None
        self._said_goodbye = False
        self._code = 0

    def _hello(self, grant: resources.Resources, shared: bool) -> m.WorkerHello:
        guard, left = self._guard, grant.walltime
        if left is not None:
            left = max(0.0, left - self._grace)
        for worker, _ in guard.dead[-1:]:
            system.log(f"worker {worker} crashed or hung, and its jobs have been killed")
        system.log(
            f"{guard.worker} on {grant.node}: {grant.cores} cores, {grant.memory >> 20} MiB, "
            f"{len(grant.gpus)} GPUs, Python {system.PYTHON}, "
            f"{'with' if shared else 'without'} the run directory"
        )
        return m.WorkerHello(
            protocol=m.PROTOCOL,
            worker=guard.worker,
            link=0,
            allocation=guard.ticket.allocation,
            node=grant.node,
            cores=grant.cores,
            memory=grant.memory,
            gpus=len(grant.gpus),
            lease=guard.ticket.lease,
            time_left=left,
            python=system.PYTHON,
            shared=shared,
            transport="tls",
            address="",
            jobs=[],
            fences=[],
        )

    def run(self) -> int:
        leases, loop = self._leases, self._loop
        loop.watch(self._signals, self._on_signals)
        # The pipe to the guard reports an error, which counts as readable, once the guard is dead.
        loop.watch(self._guard.renewals, self._on_guard_death)
        if self._guard.last:
            leases.leave("its agent keeps dying, or died while it was ending")
        # Collections cost more than they find here: the agent makes almost no cycles.
        gc.freeze()
        gc.set_threshold(50_000)
        while (due := self._turn()) is not None:
            reactions = loop.wait(due - system.clock())
            if self._on_signals in reactions:
                self._on_signals()  # First, since it changes what a job's ending means.
            for react in reactions:
                react()
        self._link.drop("")
        if self._files is not None:
            self._files.close()
        system.log(f"leaving: {leases.leaving}")
        return self._code

    def _turn(self) -> Optional[float]:
        """Do all that is due, and return when to look again, or None when it is time to exit."""
        leases, processes, link = self._leases, self._processes, self._link
        now = system.clock()
        due = min(link.tick(now), leases.tick(system.clock()), self._watch_walltime(now))
        now = system.clock()
        if not leases.epoch and not leases.leaving:
            self._watch_first_connection(now)
        if leases.disturbed:
            processes.withdraw_jobs()
        if leases.child_ends:
            processes.pass_on_child_ends()
        self._tell_guard(now)
        self._delivery.stage()
        processes.tick(now)
        processes.start(now)
        self._delivery.tick(now)
        messages = self._delivery.drain()
        if now < (gathered := self._drained + leases.patience()):
            due = min(due, gathered)
        elif news := leases.drain():
            messages += news
            self._drained = now
        if leases.leaving:
            due = min(due, now + 0.02)
            if self._prepare_exit(messages, now):
                return None
        link.send(messages)
        if link.channel is None:
            due = min(due, link.tick(now))
        return min(due, processes.due)

    def _receive(self, message: m.Message, now: float) -> None:
        leases = self._leases
        if isinstance(message, (m.Manifest, m.Chunk, m.Uploaded)):
            self._delivery.handle(message)
        elif isinstance(message, m.Welcome) and not leases.welcomed:
            self._delivery.before_welcome()
            leases.receive(message, now)
            if leases.welcomed:
                self._link.welcomed()
        else:
            leases.receive(message, now)

    def _tell_guard(self, now: float) -> None:
        deadline = self._leases.guard_deadline(now)
        # While nothing runs the deadline creeps forward, which is not worth a write each turn.
        creeping = deadline > self._leases.deadline.at and 0 <= deadline - self._told < 0.2
        if deadline != self._told and not creeping:
            self._told = deadline
            with contextlib.suppress(BlockingIOError, BrokenPipeError):
                os.write(self._guard.renewals, RENEWAL.pack(deadline))

    def _on_guard_death(self) -> None:
        self._loop.unwatch(self._guard.renewals)
        self._leases.leave("its guard died")
        # A job that kills the guard each time must not use up allocations for ever.
        self._leases.kill_all(m.INTERRUPTED if self._signalled else m.SUSPECT)

    def _on_signals(self) -> None:
        heard = set(system.read_ready(self._signals))
        now = system.clock()
        if heard & set(END_SIGNALS) and not self._signalled:
            self._signalled = True
            name = system.signal_name(min(heard & set(END_SIGNALS)))
            self._leases.leave(f"the allocation is ending ({name})")
            self._processes.terminate(m.INTERRUPTED, _SIGNAL_GRACE, now, signalled=True)
        if signal.SIGCHLD in heard:
            self._processes.reap(now)

    def _watch_walltime(self, now: float) -> float:
        left = self._leases.time_left(now)
        if left is None or self._terminated:
            return float("inf")
        if left <= 0:
            self._terminated = True
            self._leases.leave("walltime")
            # The rest of the grace is for reporting, before the scheduler's own signal.
            self._processes.terminate(m.WALLTIME, self._grace * 0.8, now, signalled=False)
        return now + left

    def _watch_first_connection(self, now: float) -> None:
        link = self._link
        # Something has answered, and a busy dispatcher or a mailbox may take a while to say more.
        answered = link.channel is not None or not link.failures
        if now - self._began < _FIRST_CONNECTION * (4 if answered else 1):
            return
        lines = "".join(f"\n  {address}: {error}" for address, error in link.errors.items())
        system.log(
            f"cannot reach the dispatcher.{lines or ' There is no address to try.'}\n"
            "Set network.addresses and network.ports in the site file to ones that nodes can reach."
        )
        self._code = 0 if self._guard.dead else UNREACHABLE
        self._leases.leave("no dispatcher")

    def _prepare_exit(self, messages: list[m.Message], now: float) -> bool:
        """Take the next step towards the exit, and say whether that was the last."""
        leases, delivery, channel = self._leases, self._delivery, self._link.channel
        self._processes.retire(now + _CLEANUP)
        goodbye = leases.goodbye()
        if goodbye is None or self._processes.processes:
            return False
        if self._exit_began is None:
            self._exit_began = now
        uploading = any(job.withheld for job in leases.held.values())
        may_wait = now < self._exit_began + (_EXIT_WAIT_UPLOADS if uploading else _EXIT_WAIT)
        if self._said_goodbye and (channel is None or not channel.backlog or not may_wait):
            if not leases.held and channel is not None and not channel.backlog:
                return not delivery.writing
        elif channel is not None and (leases.welcomed or leases.stopped):
            if leases.held and leases.welcomed and may_wait:
                return False
            if not self._said_goodbye:
                self._said_goodbye = True
                # A Goodbye tells the dispatcher that no more results will come.
                if not leases.held or (leases.welcomed and not uploading):
                    messages.append(goodbye)
            return False
        elif may_wait and leases.obituaries and not leases.epoch:
            return False
        if not delivery.writing and not delivery.goodbye_spooled:
            delivery.leave(goodbye)
        return not delivery.writing
