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
from pilotage.worker.agent.processes import Pool
from pilotage.worker.guard import supervisor

_FIRST_CONNECTION = 20.0
_SIGNAL_GRACE = 10.0  # Well inside the 30 s for which SLURM waits by default.
_CLEANUP = 5.0  # For the code after a setup function's `yield`.
_PARTING = 1.0  # For the dispatcher to acknowledge the last results,
_PARTING_UPLOADS = 10.0  # or those whose files are still on their way.


def run(post: supervisor.GuardLink) -> int:
    """Serve until there is no reason to, and return the exit code."""
    try:
        agent = _Agent(post)
    except (PilotageError, OSError) as error:
        system.say(f"cannot start: {error}")
        return supervisor.UNREACHABLE
    return agent.run()


class _Agent:
    def __init__(self, post: supervisor.GuardLink) -> None:
        self._post = post
        self._signals = system.signal_pipe((*supervisor.ENDINGS, signal.SIGCHLD, signal.SIGCONT))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, supervisor.ENDINGS)
        system.adopt_orphans()
        ticket, layout = post.ticket, Layout(post.ticket.run)
        key = os.path.join(post.folder, KEY)
        context = tls.peer_context(key if os.path.exists(key) else layout.peer_key)
        own_spool = os.path.join(post.folder, SPOOL)
        with contextlib.suppress(OSError):
            os.makedirs(own_spool, exist_ok=True)
        shared = sees_run(ticket)
        self._files = None
        if not shared:
            from pilotage.worker.staging.files import Files

            self._files = Files()
        cgroup = resources.Cgroup()
        grant = resources.detect(ticket, os.environ, cgroup, post.born)
        self._began = now = system.clock()
        self._grace = min(30.0, (ticket.walltime or grant.walltime or 0.0) / 12)
        hello = self._hello(grant, shared)
        obituaries = tuple(m.Obituary(*dead) for dead in post.dead)
        self._leases = leases = Leases(hello, now, ticket.idle, obituaries, staging=not shared)
        self._loop = loop = Loop()
        self._link = Link(ticket, context, leases, loop, self._receive)
        self._delivery = Delivery(leases, loop, layout.spool if shared else own_spool, self._files)
        recipes = ProcessConfigBuilder(
            post, grant, shared, self._files.blobs if self._files else layout.blobs
        )
        finish = leases.finish if shared else self._delivery.finish
        self._pool = Pool(leases, recipes, loop, cgroup, finish)
        self._told = self._drained = 0.0
        self._signalled = self._terminated = False
        self._parting: Optional[float] = None
        self._said_goodbye = False
        self._code = 0

    def _hello(self, grant: resources.Resources, shared: bool) -> m.WorkerHello:
        post, left = self._post, grant.walltime
        if left is not None:
            left = max(0.0, left - self._grace)
        for worker, _ in post.dead[-1:]:
            system.say(f"worker {worker} crashed or hung, and its jobs have been killed")
        system.say(
            f"{post.worker} on {grant.node}: {grant.cores} cores, {grant.memory >> 20} MiB, "
            f"{len(grant.gpus)} GPUs, Python {system.PYTHON}, "
            f"{'with' if shared else 'without'} the run directory"
        )
        return m.WorkerHello(
            protocol=m.PROTOCOL,
            worker=post.worker,
            link=0,
            allocation=post.ticket.allocation,
            node=grant.node,
            cores=grant.cores,
            memory=grant.memory,
            gpus=len(grant.gpus),
            lease=post.ticket.lease,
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
        loop.watch(self._signals, self._hear_signals)
        # The pipe to the guard reports an error, which counts as readable, once the guard is dead.
        loop.watch(self._post.renewals, self._lose_guard)
        if self._post.last:
            leases.leave("its agent keeps dying, or died while it was ending")
        # Collections cost more than they find here: the agent makes almost no cycles.
        gc.freeze()
        gc.set_threshold(50_000)
        while (due := self._turn()) is not None:
            reactions = loop.wait(due - system.clock())
            if self._hear_signals in reactions:
                self._hear_signals()  # First, since it changes what a job's ending means.
            for react in reactions:
                react()
        self._link.drop("")
        if self._files is not None:
            self._files.close()
        system.say(f"leaving: {leases.leaving}")
        return self._code

    def _turn(self) -> Optional[float]:
        """Do all that is due, and return when to look again, or None when it is time to exit."""
        leases, pool, link = self._leases, self._pool, self._link
        now = system.clock()
        due = min(link.tick(now), leases.tick(system.clock()), self._watch_walltime(now))
        now = system.clock()
        if not leases.epoch and not leases.leaving:
            self._watch_first_connection(now)
        if leases.disturbed:
            pool.obey()
        self._tell_guard(now)
        self._delivery.stage()
        pool.tick(now)
        pool.start(now)
        self._delivery.tick(now)
        messages = self._delivery.drain()
        if now < (gathered := self._drained + leases.patience()):
            due = min(due, gathered)
        elif news := leases.drain():
            messages += news
            self._drained = now
        if leases.leaving:
            due = min(due, now + 0.02)
            if self._part(messages, now):
                return None
        link.send(messages)
        if link.channel is None:
            due = min(due, link.tick(now))
        return min(due, pool.due)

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
                os.write(self._post.renewals, supervisor.RENEWAL.pack(deadline))

    def _lose_guard(self) -> None:
        self._loop.unwatch(self._post.renewals)
        self._leases.leave("its guard died")
        # A job that kills the guard each time must not use up allocations for ever.
        self._leases.kill_all(m.INTERRUPTED if self._signalled else m.SUSPECT)

    def _hear_signals(self) -> None:
        heard = set(system.read_ready(self._signals))
        now = system.clock()
        if heard & set(supervisor.ENDINGS) and not self._signalled:
            self._signalled = True
            name = system.signal_name(min(heard & set(supervisor.ENDINGS)))
            self._leases.leave(f"the allocation is ending ({name})")
            self._pool.terminate(m.INTERRUPTED, _SIGNAL_GRACE, now, signalled=True)
        if signal.SIGCHLD in heard:
            self._pool.reap(now)

    def _watch_walltime(self, now: float) -> float:
        left = self._leases.time_left(now)
        if left is None or self._terminated:
            return float("inf")
        if left <= 0:
            self._terminated = True
            self._leases.leave("walltime")
            # The rest of the grace is for reporting, before the scheduler's own signal.
            self._pool.terminate(m.WALLTIME, self._grace * 0.8, now, signalled=False)
        return now + left

    def _watch_first_connection(self, now: float) -> None:
        link = self._link
        # Something has answered, and a busy dispatcher or a mailbox may take a while to say more.
        hopeful = link.channel is not None or not link.failures
        if now - self._began < _FIRST_CONNECTION * (4 if hopeful else 1):
            return
        lines = "".join(f"\n  {address}: {error}" for address, error in link.errors.items())
        system.say(
            f"cannot reach the dispatcher.{lines or ' There is no address to try.'}\n"
            "Set network.addresses and network.ports in the site file to ones that nodes can reach."
        )
        self._code = 0 if self._post.dead else supervisor.UNREACHABLE
        self._leases.leave("no dispatcher")

    def _part(self, messages: list[m.Message], now: float) -> bool:
        """Take the next step towards the exit, and say whether that was the last."""
        leases, delivery, channel = self._leases, self._delivery, self._link.channel
        self._pool.retire(now + _CLEANUP)
        goodbye = leases.goodbye()
        if goodbye is None or self._pool.processes:
            return False
        if self._parting is None:
            self._parting = now
        uploading = any(job.withheld for job in leases.held.values())
        patient = now < self._parting + (_PARTING_UPLOADS if uploading else _PARTING)
        if self._said_goodbye and (channel is None or not channel.backlog or not patient):
            if not leases.held and channel is not None and not channel.backlog:
                return not delivery.writing
        elif channel is not None and (leases.welcomed or leases.stopped):
            if leases.held and leases.welcomed and patient:
                return False
            if not self._said_goodbye:
                self._said_goodbye = True
                # Ahead of a result that is stuck, it would be taken to mean that there is none.
                if not leases.held or (leases.welcomed and not uploading):
                    messages.append(goodbye)
            return False
        elif patient and leases.obituaries and not leases.epoch:
            return False
        if not delivery.writing and not delivery.farewell_spooled:
            delivery.leave(goodbye)
        return not delivery.writing
