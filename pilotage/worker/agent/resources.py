"""What this worker was granted, which may be much less than its machine has."""

import contextlib
import os
import re
import socket
import time
from collections.abc import Mapping
from typing import NamedTuple, Optional

from pilotage.base.proc import read_text
from pilotage.rundir.ticket import Ticket
from pilotage.worker.job.gpus import granted_gpus

_MIB = 2**20


class Resources(NamedTuple):
    node: str
    cores: int
    memory: int
    cpus: list[int]  # The CPU mask.
    gpus: list[str]  # As their vendor's variable names them.
    walltime: Optional[float]  # What is left of it.


def _number(text: Optional[str], unit: int = 1) -> Optional[int]:
    found = re.match(r"\s*(\d+)", text or "")
    return int(found[1]) * unit if found else None


def _least(*values: Optional[int]) -> int:
    return min(filter(None, values), default=0)


def _oom_kills(path: str) -> Optional[int]:
    found = re.search(r"\boom_kill (\d+)", read_text(path))
    return int(found[1]) if found else None


class Cgroup:
    """This process's control groups, of either version, from the innermost outwards."""

    def __init__(self, root: str = "/sys/fs/cgroup", listing: str = "/proc/self/cgroup") -> None:
        self._folders: list[str] = []
        for line in read_text(listing).splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or {"cpu", "memory"} & set(controllers.split(",")):
                parts = [part for part in path.split("/") if part]
                for depth in range(len(parts), -1, -1):
                    self._folders.append(os.path.join(root, controllers, *parts[:depth]))
        # The innermost group that counts kills is used, since outer ones hold other users' jobs.
        names = "memory.events", "memory.oom_control"
        files = (f"{folder}/{name}" for folder in self._folders for name in names)
        self._events = next((file for file in files if _oom_kills(file) is not None), "")

    def _each(self, *names: str) -> list[str]:
        return [
            " ".join(read_text(f"{folder}/{name}") for name in names) for folder in self._folders
        ]

    def memory(self) -> int:
        return _least(*map(_number, self._each("memory.max", "memory.limit_in_bytes")))

    def cores(self) -> int:
        limits = self._each("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        quotas = [words for words in map(str.split, limits) if words and words[0].isdigit()]
        return _least(*(max(1, int(words[0]) // int(words[1])) for words in quotas))

    def oom_kills(self) -> int:
        """How many processes the kernel has killed for memory."""
        return _oom_kills(self._events) or 0


def _machine_ad(environment: Mapping[str, str]) -> dict[str, str]:
    lines = read_text(environment.get("_CONDOR_MACHINE_AD", "")).splitlines()
    pairs = (line.partition("=") for line in lines)
    return {name.strip().lower(): value.strip().strip('"') for name, _, value in pairs}


def _gpus(ticket: Ticket, environment: Mapping[str, str], ad: Mapping[str, str]) -> list[str]:
    listed = granted_gpus(environment)
    listed = ad.get("assignedgpus", "") if listed is None else listed
    # Schedulers hide all GPUs behind names such as "-1", "NoDevFiles" and "10000".
    real = r"\d{1,3}(\.\d+)?$|GPU-|MIG-"
    names = [name for name in re.split("[, ]+", listed) if re.match(real, name)]
    if not names:
        count = _number(environment.get("SLURM_GPUS_ON_NODE")) or ticket.gpus or 0
        names = [str(index) for index in range(count)]
    return names[: ticket.gpus]


def detect(
    ticket: Ticket, environment: Mapping[str, str], cgroup: Cgroup, born: float
) -> Resources:
    if hasattr(os, "sched_getaffinity"):
        cpus = sorted(os.sched_getaffinity(0))
    else:
        cpus = list(range(os.cpu_count() or 1))
    scheduler = {} if ticket.local else environment
    ad = _machine_ad(scheduler)
    stated = _number(scheduler.get("SLURM_CPUS_ON_NODE") or ad.get("cpus"))
    # A scheduler may count more cores than the hardware has. We trust it, unless it has also
    # confined us to a part of the machine.
    mask = len(cpus) if not stated or len(cpus) < (os.cpu_count() or 1) else None
    cores = _least(ticket.cores, stated, mask, cgroup.cores())
    per_core = _number(scheduler.get("SLURM_MEM_PER_CPU"), _MIB * (stated or cores))
    granted = _number(scheduler.get("SLURM_MEM_PER_NODE") or ad.get("memory"), _MIB) or per_core
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    memory = _least(ticket.memory, granted or physical, cgroup.memory())
    if ticket.local or not ticket.allocation:  # The user stated them, not a scheduler.
        cores, memory = ticket.cores or cores, ticket.memory or memory
    node = environment.get("PILOTAGE_NODE") or scheduler.get("SLURMD_NODENAME") or ad.get("machine")
    gpus = _gpus(ticket, environment, ad)
    walltime = _walltime(ticket, _number(environment.get("PILOTAGE_STARTED")), born, scheduler)
    return Resources(node or socket.gethostname(), cores, memory, cpus, gpus, walltime)


def _walltime(
    ticket: Ticket, started: Optional[int], born: float, scheduler: Mapping[str, str]
) -> Optional[float]:
    left = []
    if ticket.walltime:
        # The script may have started on another node, whose clock is not to be trusted far.
        before = min(max(0.0, born - started), ticket.walltime / 2) if started else 0.0
        left.append(ticket.walltime - before - (time.time() - born))
    with contextlib.suppress(KeyError, ValueError):
        # SLURM 23.02 and later know better, and also know a limit that the site file leaves out.
        if (stated := int(scheduler["SLURM_JOB_END_TIME"]) - time.time()) > 0:
            left.append(stated)
    return min(left, default=None)
