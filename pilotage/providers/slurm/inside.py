"""Workers as a step of a job that the user already has. That job is never cancelled."""

import contextlib
import os
import shlex
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from pilotage import launcher
from pilotage.providers import processes
from pilotage.providers.base import Request
from pilotage.providers.commands import Commands
from pilotage.providers.outcomes import (
    Ended,
    Granted,
    Handle,
    Running,
    Status,
    Submitted,
    Unknown,
    Waiting,
)
from pilotage.providers.slurm import asking, replies
from pilotage.providers.slurm.backend import connection_failed
from pilotage.site import Site

# What mpiexec reads to find the job's nodes.
_SHAPE = (
    "SLURM_JOB_ID",
    "SLURM_JOBID",
    "SLURM_NODELIST",
    "SLURM_JOB_NODELIST",
    "SLURM_TASKS_PER_NODE",
    "SLURM_JOB_CPUS_PER_NODE",
)


class Inside:
    def __init__(self, site: Site, allocations: Path, commands: Commands) -> None:
        self._site = site
        self._allocations = allocations
        self._commands = commands
        self._children: list[subprocess.Popen[bytes]] = []

    def render(self, request: Request) -> str:
        return shlex.join(asking.inside(self._site, request))

    def submit(self, request: Request) -> Submitted:
        environment = asking.environment(os.environ)
        if os.environ.get("SLURM_JOB_ID") == self._site.slurm.job:
            environment |= {name: os.environ[name] for name in _SHAPE if name in os.environ}
        command = asking.inside(self._site, request)
        self._children.append(processes.start(request.name, request.folder, command, environment))
        return Granted(_handle(request.name))

    def poll(self, prefix: str) -> Mapping[Handle, Status] | Unknown:
        self._children = [child for child in self._children if child.poll() is None]
        started = processes.recorded(self._allocations, prefix).values()
        steps = self._steps()
        if isinstance(steps, Unknown):
            return steps
        found: dict[Handle, Status] = {}
        for process in started:
            status: Status = Ended("finished", "its step has ended")
            if process.alive:
                unnamed = launcher.name(self._site) == "mpiexec"
                status = Running() if unnamed else Waiting("srun is waiting to create its step")
            found[_handle(process.name)] = status
        for step in steps:
            if step.name.startswith(prefix):
                found[_handle(step.name)] = replies.status(step)
        return found

    def cancel(self, handles: Sequence[Handle]) -> Unknown | None:
        steps = self._steps()
        if isinstance(steps, Unknown):
            return steps
        names = {handle.name for handle in handles}
        ours = {step.name: step.id for step in steps if step.name in names and "." in step.id}
        for process in processes.recorded(self._allocations, "").values():
            if process.name in names and process.name not in ours and process.alive:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGTERM)
        if not ours:
            return None
        # Without a signal, a step is killed outright, and its guards with it.
        command = asking.scancel("", ["--signal=TERM", *ours.values()])
        return replies.cancelled(self._commands.run(command, retry=connection_failed))

    def _steps(self) -> list[replies.Row] | Unknown:
        return replies.queue(
            self._commands.run(asking.squeue("", steps=True), retry=connection_failed)
        )


def _handle(name: str) -> Handle:
    # It leaves out the job's id, so that no use of the handle can cancel the user's own job.
    return Handle(name, "step")
