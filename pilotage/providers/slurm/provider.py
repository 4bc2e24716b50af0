"""Keeps track of allocations, whichever back end talks to SLURM."""

import dataclasses
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from pilotage import launcher
from pilotage.launcher import container
from pilotage.providers.base import Provider, Request
from pilotage.providers.commands import Commands, Reply
from pilotage.providers.outcomes import (
    Busy,
    Ended,
    Granted,
    Handle,
    Rejected,
    Status,
    Submitted,
    Unknown,
)
from pilotage.providers.slurm import asking, limits, native, replies
from pilotage.providers.slurm.backend import Backend, Salloc, Sbatch
from pilotage.providers.slurm.evidence import Evidence
from pilotage.providers.slurm.inside import Inside
from pilotage.site import Site


class SlurmProvider(Provider):
    def __init__(self, site: Site, allocations: Path) -> None:
        super().__init__(site, allocations)
        self._commands = Commands(asking.environment(os.environ))
        self._backend = _backend(site, self._commands)
        self._inside = (
            Inside(site, allocations, self._commands) if site.slurm.submit == "inside" else None
        )
        self._clusters = frozenset(asking.clusters(site))  # Where submissions land.
        self._evidence: dict[Handle, Evidence] = {}
        self._partitions: Reply | None = None  # Asked for once, and only to explain a refusal.

    def render(self, request: Request) -> str:
        command = (self._inside or self._backend).render(request)
        return f"{command}\n\n{launcher.script(self.site, request.folder)}"

    def submit(self, request: Request) -> Submitted:
        if self._commands.closed.is_set():
            return Busy("the provider is closed")
        try:
            launcher.write(self.site, request.folder)
        except OSError as error:
            return Busy(f"the allocation's script could not be written: {error}")
        try:
            outcome = (self._inside or self._backend).submit(request)
            if isinstance(outcome, Rejected) and request.exclude:
                # Benching must not turn a good site file into a site error.
                outcome = self._backend.submit(dataclasses.replace(request, exclude=()))
        except OSError as error:
            return Unknown(str(error))
        if isinstance(outcome, Granted) and outcome.handle.cluster:
            self._clusters |= {outcome.handle.cluster}
        return self._sharpen(outcome) if isinstance(outcome, Rejected) else outcome

    def poll(self, prefix: str, known: Sequence[Handle]) -> Mapping[Handle, Status] | Unknown:
        if self._inside:
            try:
                return self._inside.poll(prefix)
            except OSError as error:
                return Unknown(str(error))
        as_known = {(handle.name, handle.id): handle for handle in known}
        partitions = len((self.site.slurm.partition or "").split(","))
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
                    status = replies.status(row, partitions)
                    found[handle] = (
                        self._sharpen(status) if isinstance(status, Rejected) else status
                    )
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

    def _sharpen(self, rejected: Rejected) -> Rejected:
        if rejected.key not in ("allocation", "allocation.walltime"):
            return rejected
        if self._partitions is None:
            self._partitions = self._commands.run(
                asking.partitions(min(self._clusters, default=""))
            )
        return limits.blame(self.site, rejected, self._partitions)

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
            if evidence.wants_a_look(time.monotonic()):
                due.setdefault(self._cluster(handle), []).append(evidence)
        for cluster, wanting in due.items():
            nodes = sorted({node for evidence in wanting for node in evidence.candidates})
            healthy = self._backend.healthy(cluster, nodes)
            if not isinstance(healthy, Unknown):
                for evidence in wanting:
                    evidence.look(healthy, time.monotonic())
        return {h: dataclasses.replace(ended[h], dead=self._evidence[h].dead) for h in ended}


def _backend(site: Site, commands: Commands) -> Backend:
    if native.wanted(site):
        return native.PySlurm(site, commands)
    return (Salloc if site.slurm.submit == "salloc" else Sbatch)(site, commands)
