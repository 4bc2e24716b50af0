"""Allocations on this machine: each is one worker, in a session of its own."""

import os
import shlex
import signal
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from pilotage import launcher
from pilotage.base.errors import limit_reached
from pilotage.launcher import container
from pilotage.providers import processes
from pilotage.providers.base import Provider, Request
from pilotage.providers.outcomes import (
    Busy,
    Ended,
    Granted,
    Handle,
    Rejected,
    Running,
    Status,
    Submitted,
    Unknown,
)
from pilotage.site import Site, Traits

_CANCELLED = "cancelled"  # An empty file in the allocation's folder.


def traits(site: Site) -> Traits:
    return Traits("local", local=True, one_node=True)


def complete(site: Site) -> Site:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    cores = site.allocation.cores or usable or 1
    return structs.replace(site, allocation=structs.replace(site.allocation, cores=cores))


class LocalProvider(Provider):
    def __init__(self, site: Site, allocations: Path) -> None:
        super().__init__(site, allocations)
        self._children: dict[str, subprocess.Popen[bytes]] = {}

    def render(self, request: Request) -> str:
        command = shlex.join(_command(request))
        return f"{command}\n\n{launcher.script(request.site or self.site, request.folder)}"

    def submit(self, request: Request) -> Submitted:
        try:
            launcher.write(request.site or self.site, request.folder)
            child = processes.start(request.name, request.folder, _command(request))
        except (FileNotFoundError, PermissionError) as error:
            return Rejected(f"A worker could not be started: {error}", "provider")
        except OSError as error:
            return Busy(f"A worker could not be started: {limit_reached(error) or error}")
        self._children[request.name] = child
        return Granted(Handle(request.name, str(child.pid)))

    def poll(self, prefix: str, known: Sequence[Handle]) -> Mapping[Handle, Status] | Unknown:
        try:
            return {
                _handle(process): self._status(folder, process)
                for folder, process in processes.recorded(self.allocations, prefix).items()
            }
        except OSError as error:
            return Unknown(str(error))

    def cancel(self, handles: Sequence[Handle]) -> Unknown | None:
        try:
            for folder, process in processes.recorded(self.allocations, "").items():
                if _handle(process) in handles and (process.alive or not process.visible):
                    process.send(signal.SIGTERM)
                    process.send(signal.SIGCONT)
                    (folder / _CANCELLED).touch()
        except OSError as error:
            return Unknown(str(error))
        return None

    def _status(self, folder: Path, process: processes.Process) -> Status:
        nodes = (process.host,)
        if process.alive:
            return Running(nodes)
        if process.rebooted:
            return Ended("node_failure", f"{process.host} has restarted", nodes, dead=nodes)
        cancelled = (folder / _CANCELLED).exists()
        if not process.visible:
            # We can neither see nor signal it. It leaves when it finds itself unwanted.
            left = Ended("cancelled", f"left on {process.host}", nodes)
            return left if cancelled else Running(nodes)
        child = self._children.get(process.name)
        status = child.poll() if child else None
        # A guard that was itself killed has not killed its jobs.
        unproven = status != 0 and (container.escapes(self.site) or process.has_survivors())
        said = "the worker has ended" + (f" with status {status}" if status else "")
        ended = Ended("failed" if status else "finished", said, nodes, () if unproven else nodes)
        return replace(ended, reason="cancelled") if cancelled else ended


def _command(request: Request) -> list[str]:
    return ["bash", str(request.folder.absolute() / launcher.SCRIPT)]


def _handle(process: processes.Process) -> Handle:
    return Handle(process.name, str(process.pid))
