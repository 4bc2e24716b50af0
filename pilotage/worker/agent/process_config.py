"""Turns leases into what job processes are told."""

import mmap
import os
import resource
from typing import Any, Optional

from pilotage.worker.agent.resources import Resources
from pilotage.worker.agent.slots import Job, Slot
from pilotage.worker.guard_link import GuardLink
from pilotage.worker.job import environment
from pilotage.worker.job.gpus import gpu_variables
from pilotage.worker.job.main import ProcessConfig


class ProcessConfigBuilder:
    def __init__(self, guard: GuardLink, grant: Resources, shared: bool, blobs: str) -> None:
        self._guard = guard
        self._grant = grant
        self._shared = shared
        self._blobs = blobs
        self._open_files = soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        # The agent needs nine descriptors for each job process.
        wanted = 1024 + 32 * grant.cores
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, hard % 2**63), hard))

    def kind(self, job: Job, slot: Slot) -> tuple[Any, ...]:
        """Jobs of one kind may share a process.

        BLAS and CUDA read their variables once, so cores and GPUs are part of the kind.
        """
        return slot.gpus, job.context.id, job.spec.shell, slot.share, len(slot.cores)

    def build(self, job: Job, slot: Slot, cell: int) -> ProcessConfig:
        guard, grant, cores = self._guard, self._grant, len(slot.cores)
        variables = environment.merge(job.context.environment if self._shared else {}, os.environ)
        gpus = [grant.gpus[index] for index in slot.gpus]
        visible = gpu_variables(gpus, os.environ) if grant.gpus else {}
        chosen = environment.merge(job.context.environment, os.environ)
        variables.update(environment.for_slot(cores, chosen), **visible)
        variables.update(self._nodes([grant.node], cores, visible))
        return ProcessConfig(
            context=job.context,
            shell=job.spec.shell,
            shared=self._shared,
            variables=variables,
            modules=job.place.modules if job.place else "",
            blobs=self._blobs,
            cores=cores,
            gpus=min(len(gpus), job.spec.gpus),
            open_files=self._open_files,
            jobs=guard.jobs,
            groups=guard.groups,
            cell=cell,
            inherited=memoryview(mmap.mmap(-1, 8)).cast("q"),
        )

    def cpus(self, slot: Slot) -> Optional[list[int]]:
        mask = self._grant.cpus
        return (
            [mask[core % len(mask)] for core in slot.cores] if self._guard.ticket.affinity else None
        )

    def row(self, job: Job) -> tuple[Any, ...]:
        """The fields of a `pipes.Task`."""
        if not (job.extra or job.needs or job.place or job.spec.memory):
            return job.key[0], job.attempt, job.payload, None
        extra = job.extra or {}
        more: dict[str, Any] = {}
        if job.memory:
            more["memory"] = job.memory
        if "environment" in extra:
            more["named"] = environment.allowed(extra["environment"], os.environ)
        if "outputs" in extra:
            more["declared"] = extra["outputs"]
        if job.needs:
            more["needs"] = job.needs.results
        if job.place:
            more.update(directory=job.place.directory, outgoing=job.place.outgoing)
        if "orders" in extra or "arrays" in extra:
            more["files"] = extra
        if "nodes" in extra:
            more["variables"] = self._nodes(extra["nodes"], job.spec.cores, {})
        return job.key[0], job.attempt, job.payload, more

    def _nodes(self, nodes: list[str], cores: int, gpus: dict[str, str]) -> dict[str, str]:
        ticket = self._guard.ticket
        slurm = "SLURM_JOB_ID" in os.environ and not ticket.local
        return environment.for_nodes(nodes, cores, ticket.launcher, slurm, gpus)
