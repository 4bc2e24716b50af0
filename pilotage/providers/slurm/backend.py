"""What the provider asks of SLURM, and the back ends that do it with sbatch or salloc."""

import contextlib
import os
import shlex
import signal
import subprocess
import time
from collections.abc import Sequence

from pilotage import launcher
from pilotage.providers import commands, processes
from pilotage.providers.base import Request
from pilotage.providers.commands import Commands, Reply
from pilotage.providers.outcomes import Busy, Submitted, Unknown
from pilotage.providers.slurm import asking, replies
from pilotage.site import Site

_BATCH = 500  # Ids on one command line.


class Sbatch:
    """A `cluster` of "" is the default one. `native.PySlurm` has the same methods."""

    def __init__(self, site: Site, commands: Commands) -> None:
        self._site = site
        self._commands = commands

    def render(self, request: Request) -> str:
        return shlex.join(asking.sbatch(self._site, request))

    def submit(self, request: Request) -> Submitted:
        return replies.sbatch(request.name, self._commands.run(asking.sbatch(self._site, request)))

    def queue(self, cluster: str) -> list[replies.Row] | Unknown:
        """All of the user's allocations, ended ones too."""
        return replies.queue(self._commands.run(asking.squeue(cluster), retry=connection_failed))

    def healthy(self, cluster: str, nodes: Sequence[str]) -> set[str] | Unknown:
        return replies.healthy(
            self._commands.run(asking.sinfo(cluster, nodes), retry=connection_failed)
        )

    def cancel(self, cluster: str, ids: Sequence[str]) -> Unknown | None:
        for first in range(0, len(ids), _BATCH):
            command = asking.scancel(cluster, ids[first : first + _BATCH])
            if failure := replies.cancelled(self._commands.run(command, retry=connection_failed)):
                return failure
        return None


class Salloc(Sbatch):
    """salloc stays for as long as its allocation does, so its answer is read from the log."""

    def __init__(self, site: Site, commands: Commands) -> None:
        super().__init__(site, commands)
        self._children: dict[str, subprocess.Popen[bytes]] = {}
        self._deferred = False  # The cluster never starts a job at the moment it is submitted.

    def render(self, request: Request) -> str:
        return shlex.join(asking.salloc(self._site, request))

    def submit(self, request: Request) -> Submitted:
        outcome = self._run(request)
        if not self._deferred and isinstance(outcome, Busy) and replies.DEFERRED in outcome.said:
            self._deferred = True
            return self._run(request)
        return outcome

    def _run(self, request: Request) -> Submitted:
        command = asking.salloc(self._site, request, deferred=self._deferred)
        log = request.folder / launcher.LOG
        earlier = log.stat().st_size if log.exists() else 0
        try:
            child = processes.start(
                request.name, request.folder, command, self._commands.environment
            )
        except (FileNotFoundError, PermissionError) as error:
            return replies.refusal(Reply(127, stderr=f"salloc could not be started: {error}"))
        self._children[request.name] = child
        immediate = any(word.startswith(("--immediate", "-I")) for word in command)
        deadline = time.monotonic() + commands.TIME_LIMIT
        while True:
            exit = child.poll()  # Before the log is read, so that an exit comes with all of it.
            said = log.read_bytes()[earlier:].decode(errors="replace")
            if outcome := replies.salloc(request.name, said, exit, immediate):
                return outcome
            if self._commands.closed.wait(0.02) or time.monotonic() > deadline:
                # On SIGHUP it gives back what it holds. Killed, it would leave that behind.
                child.send_signal(signal.SIGHUP)
                return Unknown(f"{said}salloc gave no answer in time")

    def queue(self, cluster: str) -> list[replies.Row] | Unknown:
        rows = super().queue(cluster)
        for row in [] if isinstance(rows, Unknown) else rows:
            child = self._children.get(row.name)
            # After a node has died, srun can hang on long after its allocation.
            if child and child.poll() is None and row.state == "NODE_FAIL":
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
        return rows


def connection_failed(reply: Reply) -> bool:
    """Whether one connection failed. SLURM itself retries a controller that is down."""
    return bool(reply.exit) and any(
        words in reply.stderr for words in ("Socket timed out", "Zero Bytes", "Connection reset")
    )
