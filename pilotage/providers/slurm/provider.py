"""Keeps track of allocations, whichever back end talks to SLURM."""

import dataclasses
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from pilotage import launcher
from pilotage.launcher import container
from pilotage.providers.base import Provider, Request
from pilotage.providers.commands import Commands
from pilotage.providers.outcomes import (
    Busy,
    Ended,
    Granted,
    Handle,
    Partition,
    Rejected,
    Status,
    Submitted,
    Unknown,
    Waiting,
)
from pilotage.providers.slurm import asking, native, partitions, replies, settings
from pilotage.providers.slurm.backend import Salloc, Sbatch
from pilotage.providers.slurm.evidence import Evidence
from pilotage.providers.slurm.inside import Inside
from pilotage.site import Site

_PARTITIONS_KEPT = 600.0


class SlurmProvider(Provider):
    def __init__(self, site: Site, allocations: Path) -> None:
        super().__init__(site, allocations)
        self._commands = Commands(asking.environment(os.environ))
        by_commands = Salloc if site.slurm.submit == "salloc" else Sbatch
        backend = native.PySlurm if native.wanted(site) else by_commands
        self._backend = backend(site, self._commands)
        self._inside = (
            Inside(site, allocations, self._commands) if site.slurm.submit == "inside" else None
        )
        self._clusters = frozenset(asking.clusters(site))  # Where submissions land.
        self._evidence: dict[Handle, Evidence] = {}
        self._listed: tuple[float, list[Partition]] = (float("-inf"), [])

    def render(self, request: Request) -> str:
        command = (self._inside or self._backend).render(request)
        return f"{command}\n\n{launcher.script(request.site or self.site, request.folder)}"

    def submit(self, request: Request) -> Submitted:
        if self._commands.closed.is_set():
            return Busy("the provider is closed")
        try:
            launcher.write(request.site or self.site, request.folder)
        except OSError as error:
            return Busy(f"the allocation's script could not be written: {error}")
        if request.exclude and not self._inside and not self._has_other_nodes(request):
            request = dataclasses.replace(request, exclude=())
        try:
            outcome = (self._inside or self._backend).submit(request)
            if isinstance(outcome, Rejected) and request.exclude:
                # Benching must not turn a good site file into a site error.
                outcome = self._backend.submit(dataclasses.replace(request, exclude=()))
        except OSError as error:
            return Unknown(str(error))
        if isinstance(outcome, Granted) and outcome.handle.cluster:
            self._clusters |= {outcome.handle.cluster}
        return self._explain(outcome) if isinstance(outcome, Rejected) else outcome

    def poll(self, prefix: str, known: Sequence[Handle]) -> Mapping[Handle, Status] | Unknown:
        if self._inside:
            try:
                return self._inside.poll(prefix)
            except OSError as error:
                return Unknown(str(error))
        as_known = {(handle.name, handle.id): handle for handle in known}
        found: dict[Handle, Status] = {}
        for cluster in sorted({*self._clusters, *map(self._cluster, known)} or {""}):
            rows = self._backend.queue(cluster)
            if isinstance(rows, Unknown):
                return rows
            for row in rows:
                if row.name.startswith(prefix):
                    handle = as_known.setdefault(
                        (row.name, row.id), Handle(row.name, row.id, cluster)
                    )
                    if row.state == "REVOKED" and handle in found:
                        continue  # A federation's copy of a job that another cluster took.
                    found[handle] = self._status(row)
        if container.escapes(self.site):
            return found
        return found | self._with_evidence(found, known)

    def cancel(self, handles: Sequence[Handle]) -> Unknown | None:
        if self._inside:
            try:
                return self._inside.cancel(handles)
            except OSError as error:
                return Unknown(str(error))
        ids: dict[str, list[str]] = {}
        for handle in handles:
            if handle.id.isdecimal():
                ids.setdefault(self._cluster(handle), []).append(handle.id)
        failures = [self._backend.cancel(cluster, batch) for cluster, batch in ids.items()]
        return next(filter(None, failures), None)

    def close(self) -> None:
        self._commands.close()

    def _has_other_nodes(self, request: Request) -> bool:
        """Whether the partition may have enough nodes besides the excluded ones."""
        asked = (request.site or self.site).allocation
        partition = partitions.chosen(self.site, self._partitions())
        needed = asked.least.nodes or asked.nodes or 1
        return partition is None or len(set(partition.names) - set(request.exclude)) >= needed

    def _explain(self, rejected: Rejected) -> Rejected:
        if rejected.key in ("allocation", "allocation.walltime", "allocation.nodes"):
            rejected = partitions.explain(self.site, rejected, self._partitions())
        return settings.mention_variable(self.site, rejected)

    def _status(self, row: replies.Row) -> Status:
        status = replies.status(row, len((asking.partition(self.site) or "").split(",")))
        if not isinstance(status, Rejected):
            return status
        explained = self._explain(status)
        if row.reason == "PartitionNodeLimit" and explained == status:
            return Waiting(row.reason)  # The partition allows it, so its nodes are only away.
        return explained

    def _partitions(self) -> list[Partition]:
        """Asked for only to explain a refusal or to exclude nodes, and then kept for a while."""
        if time.monotonic() - self._listed[0] > _PARTITIONS_KEPT:
            command = asking.partitions(min(self._clusters, default=""), hidden=True)
            self._listed = time.monotonic(), partitions.parse(self._commands.run(command).stdout)
        return self._listed[1]

    def _cluster(self, handle: Handle) -> str:
        """salloc does not say where its allocation went, but the site's options may."""
        named = asking.clusters(self.site)
        return handle.cluster or (named[0] if len(named) == 1 else "")

    def _with_evidence(
        self, found: Mapping[Handle, Status], known: Sequence[Handle]
    ) -> dict[Handle, Ended]:
        ended = {h: status for h in known if isinstance(status := found.get(h), Ended)}
        self._evidence = {h: self._evidence.get(h) or Evidence.about(ended[h]) for h in ended}
        due: dict[str, list[Evidence]] = {}
        for handle, evidence in self._evidence.items():
            if evidence.is_check_due(time.monotonic()):
                due.setdefault(self._cluster(handle), []).append(evidence)
        for cluster, wanting in due.items():
            nodes = sorted({node for evidence in wanting for node in evidence.candidates})
            healthy = self._backend.healthy(cluster, nodes)
            if not isinstance(healthy, Unknown):
                for evidence in wanting:
                    evidence.record_check(healthy, time.monotonic())
        return {h: dataclasses.replace(ended[h], dead=self._evidence[h].dead) for h in ended}
