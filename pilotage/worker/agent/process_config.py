"""Turns leases into what job processes are told."""

import contextlib
import mmap
import os
import resource
from typing import Any, Optional

from pilotage.wire.messages import Extra
from pilotage.worker.agent.resources import Resources
from pilotage.worker.agent.slots import Job, Slot
from pilotage.worker.guard_link import MAX_PROCESSES, GuardLink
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
        # The agent needs ten descriptors for each job process, and a waiting parent keeps its own.
        wanted = 1024 + 10 * MAX_PROCESSES
        if 0 <= soft < wanted:
            with contextlib.suppress(ValueError):  # macOS has a limit of its own.
                resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, hard % 2**63), hard))

    def kind(self, job: Job, slot: Slot) -> tuple[Any, ...]:
        """Jobs of one kind may share a process.

        BLAS and CUDA read their variables once, so cores and GPUs are part of the kind. But what a
        `setup` has loaded is worth more than that, so its process takes any number of cores.
        """
        cores = 0 if job.context.setup and not job.spec.shell else len(slot.cores)
        return slot.gpus, job.context.id, job.spec.shell, slot.share, cores

    def for_slot(self, job: Job, slot: Slot) -> dict[str, str]:
        """The variables that depend on the job's share of the node, under the job's own."""
        grant, cores = self._grant, len(slot.cores)
        gpus = [grant.gpus[index] for index in slot.gpus]
        visible = gpu_variables(gpus, os.environ) if grant.gpus else {}
        chosen = environment.merge(job.context.environment, os.environ)
        counts = environment.for_slot(cores, {**chosen, **job.context.overrides})
        launch = self._nodes([grant.node], cores, visible)
        # Without a limit of its own, a job is told its cores' share.
        memory = {"PILOTAGE_MEMORY_MB": str(grant.memory * cores // grant.cores >> 20)}
        return {**counts, **memory, **visible, **launch, **job.context.overrides}

    def build(self, job: Job, slot: Slot, cell: int) -> ProcessConfig:
        guard = self._guard
        variables = environment.merge(job.context.environment if self._shared else {}, os.environ)
        variables.update(self.for_slot(job, slot))
        numbers = memoryview(mmap.mmap(-1, 16)).cast("q")
        return ProcessConfig(
            context=job.context,
            shell=job.spec.shell,
            shared=self._shared,
            variables=variables,
            modules=job.place.modules if job.place else "",
            blobs=self._blobs,
            cores=len(slot.cores),
            gpus=min(len(slot.gpus), job.spec.gpus),
            open_files=self._open_files,
            jobs=guard.jobs,
            groups=guard.groups,
            cell=cell,
            inherited=numbers[:1],
            stop=numbers[1:],
            run=guard.ticket.run,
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
            named = {
                **environment.allowed(extra["environment"], os.environ),
                **job.context.overrides,
            }
            more["named"] = named
        if "outputs" in extra:
            more["declared"] = extra["outputs"]
        if not job.spec.shell and (version := _version(job, extra)):
            more["version"] = version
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


def _version(job: Job, extra: Extra) -> str:
    """What a call depends on besides its key. When that changes, its children are new ones."""
    modules = sorted(job.spec.modules) if "name" in extra else []  # A given key hides them.
    basis = extra.get("orders", {}).get("basis", "")
    inputs = job.place.inputs if job.place else ""
    return " ".join([extra.get("stamp", ""), basis, inputs, *modules]).strip()
