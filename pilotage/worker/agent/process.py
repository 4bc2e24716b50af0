"""The agent's handle on one job process. Nothing here blocks."""

import contextlib
import os
import select
import signal
import socket
import struct
import warnings
from collections import deque
from typing import Any, Optional

from pilotage.base import proc, system
from pilotage.wire.messages import Detail, Output, Spec
from pilotage.worker.agent.output_buffer import OutputBuffer
from pilotage.worker.agent.slots import Job, Slot
from pilotage.worker.job import failures, pipes
from pilotage.worker.job import main as child
from pilotage.worker.job.calls import STACK_SIGNAL
from pilotage.worker.job.pipes import Descriptors
from pilotage.worker.job.stopping import STOP_SIGNAL

STOP_GRACE = 10.0
"""Seconds that a stopped job has to clean up."""

_STACK_WAIT = 1.0
_CLAIM_NUMBERS = 2**31
_CLAIMS_AT_ONCE = select.PIPE_BUF // pipes.NUMBER.size


class Feed:
    """A pipe to a job process, with what it has not taken yet."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.unsent = bytearray()

    def add(self, value: Any) -> None:
        self.unsent += pipes.frame(value)
        self.flush()

    def flush(self) -> None:
        try:
            del self.unsent[: os.write(self.descriptor, self.unsent)]
        except BlockingIOError:
            pass
        except BrokenPipeError:  # Its death is dealt with when it is reaped.
            self.unsent.clear()


class Process:
    def __init__(self, kind: tuple[Any, ...], config: child.ProcessConfig) -> None:
        """Raises OSError if the node has no room for another process."""
        self.kind = kind
        self.config = config
        self.cores = config.cores  # Of its latest jobs.
        self.jobs: deque[Job] = deque()  # In order. Only the first can be running.
        self.slot: Optional[Slot] = None
        self.since = 0.0  # When the first job began, or the process became idle.
        self.preparing = bool(config.context.setup) and not config.shell
        self.peak = 0  # This and the next two describe the first job.
        self.traps = False
        self.kill_verdict: Optional[tuple[str, Optional[Detail]]] = None
        self.kill_at = float("inf")
        self.killed = False
        self.first_began = 0.0  # When its first job began, after `setup`.
        self.retired = False
        self.code: Optional[int] = None  # Its exit code, once it has been reaped.
        self.stopping = False  # Its first job has been told to stop.
        self._spec: Optional[Spec] = None
        self._number = 0
        self._unread = b""
        self._printed: dict[int, OutputBuffer] = {}
        self._fork()
        self.orders, self.news = Feed(self.ends.orders), Feed(self.ends.news)
        self._streams = {self.ends.stdout: 1, self.ends.stderr: 2}
        self._output = system.poller(select.POLLIN, *self._streams)

    def _fork(self) -> None:
        pairs: list[tuple[int, int]] = []
        signal.pthread_sigmask(signal.SIG_BLOCK, child.SIGNALS)
        try:
            for _ in range(7):
                pairs.append(os.pipe())
            near, far = socket.socketpair()
            pairs.append((near.detach(), far.detach()))
            orders, claims, reports, life, out, err, news, wakeup = pairs
            for descriptor in (orders[1], claims[0], *reports, out[0], err[0], news[1], wakeup[0]):
                os.set_blocking(descriptor, False)
            with warnings.catch_warnings():
                # The agent's threads hold nothing that a job process uses.
                warnings.simplefilter("ignore", DeprecationWarning)
                self.pid = os.fork()
            if not self.pid:
                ends = Descriptors(
                    orders[0], claims[0], reports[1], wakeup[1], life[0], out[0], err[0], news[0]
                )
                child.run(self.config, ends, out[1], err[1])
        except OSError:
            for pair in pairs:
                _close(*pair)
            raise
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, child.SIGNALS)
        _close(orders[0], reports[1], wakeup[1], out[1], err[1], news[0])
        self.ends = Descriptors(
            orders[1], claims[1], reports[0], wakeup[0], life[1], out[0], err[0], news[1]
        )
        self._unclaimed = claims[0]
        # The kill pipe works only while a reader is open, and the job process may die first.
        self._spare = life[0]

    def order(
        self,
        jobs: list[Job],
        rows: list[Any],
        deadline: float,
        cpus: Optional[list[int]],
        resized: Any,
    ) -> None:
        """`resized` has the cores and their variables, if those differ from the last order's."""
        spec, known = jobs[0].spec, self._spec
        self._spec = spec
        first = self._number % _CLAIM_NUMBERS
        self._number = first + len(jobs)
        changed = None if spec is known else (spec.function, spec.capture, spec.modules, spec.keep)
        self.orders.add((first, deadline, changed, cpus, resized, rows))
        self.jobs += jobs
        for start in range(first, self._number, _CLAIMS_AT_ONCE):
            numbers = range(start, min(start + _CLAIMS_AT_ONCE, self._number))
            os.write(self.ends.claims, struct.pack(f"{len(numbers)}I", *numbers))

    def take_back(self) -> list[Job]:
        """Remove and return the jobs that have not started."""
        count = len(system.read_ready(self._unclaimed)) // pipes.NUMBER.size
        return [self.jobs.pop() for _ in range(count)][::-1]

    def reports(self) -> list[tuple[Any, ...]]:
        data = system.read_ready(self.ends.reports, 2**18)
        if not data:
            return []
        found, self._unread = pipes.unframe(self._unread + data)
        return found

    def has_output(self) -> bool:
        return bool(self._output.poll(0))

    def read_output(self) -> bytes:
        """Read the pipes into the first job's output. With no job, return what was read."""
        ownerless = b""
        for descriptor, stream in self._streams.items():
            data = system.read_ready(descriptor, 2**18)
            if not self.jobs:
                ownerless += data
            elif data:
                if stream not in self._printed:
                    job = self.jobs[0]
                    self._printed[stream] = OutputBuffer(job.key[0], job.attempt, stream)
                self._printed[stream].add(data)
        return ownerless

    def last_words(self) -> str:
        """The end of what the first job wrote to stderr."""
        return failures.last_words(self._printed[2].last_words) if 2 in self._printed else ""

    def take_output(self, last: bool) -> list[Output]:
        printed = self._printed
        if last and printed:
            self._printed = {}
        return [output for stream in printed.values() for output in stream.take(last)]

    def release(self) -> None:
        """Let the process go on to its next job, now that the last one's output is read."""
        with contextlib.suppress(OSError):
            os.write(self.ends.wakeup, b".")

    def retire(self, kill_at: float) -> None:
        """Ask the process to clean up and exit, and have it killed at `kill_at`."""
        self.kill_at = min(self.kill_at, kill_at)
        if not self.retired:
            self.retired = True
            os.close(self.ends.claims)

    def kill(self) -> None:
        """Kill the process. The agent adopts its descendants, and kills them in turn."""
        self.killed, self.kill_at = True, float("inf")
        if self.code is None:
            system.send([self.pid], signal.SIGKILL)
        if not system.LINUX and self.config.groups[self.config.cell]:
            system.send([-self.config.groups[self.config.cell]], signal.SIGKILL)

    def kill_with_stack(self, now: float) -> None:
        """Have a call show where it is as it dies. It is killed anyway if it ignores that."""
        if self.config.shell or self.code is not None:
            self.kill()
        else:
            self.killed, self.kill_at = True, now + _STACK_WAIT
            system.send([self.pid], STACK_SIGNAL)

    def stop(self, now: float) -> None:
        """Have the first job clean up and end. A call's process lives on, if it obeys in time."""
        if self.stopping or self.killed or self.code is not None:
            return
        self.stopping, self.kill_at = True, min(self.kill_at, now + STOP_GRACE)
        if self.config.shell:
            self.killed = True
            tree = [each.pid for each in proc.Table().below(self.pid)]
            system.send([self.pid, *tree], signal.SIGTERM)
        else:
            self.config.stop[0] = self.jobs[0].key[0]
            system.send([self.pid], STOP_SIGNAL)

    def close(self) -> None:
        self.retire(0.0)
        self.config.jobs[self.config.cell] = self.config.groups[self.config.cell] = 0
        _close(self._unclaimed, self._spare, *(end for end in self.ends if end != self.ends.claims))


def _close(*descriptors: int) -> None:
    for descriptor in descriptors:
        os.close(descriptor)
