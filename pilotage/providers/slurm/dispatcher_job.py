"""The dispatcher as a one-core SLURM job. Each such job queues the next when it starts."""

import os
from pathlib import Path

from msgspec.structs import replace

from pilotage.providers.base import Request
from pilotage.providers.commands import Commands
from pilotage.providers.outcomes import Ended, Rejected, Status, Submitted, Unknown, Waiting
from pilotage.providers.slurm import asking, partitions, replies
from pilotage.providers.slurm.backend import connection_failed
from pilotage.site import Allocation, Site, Slurm

_MEMORY = 2 * 2**30  # Some sites' default for one core is too little for a large run.
# Of slurm.options, these say who pays and on which cluster, so they hold for this job too.
_ALWAYS = (("-A", "--account"), ("-M", "--clusters"), ("--wckey", "--wckey"), ("-t", "--time"))
# These hold unless the dispatcher has a partition of its own.
_PLACE = (
    *(("-p", "--partition"), ("-q", "--qos"), ("-C", "--constraint")),
    ("--reservation", "--reservation"),
)


def as_site(site: Site) -> Site:
    """A site whose one allocation is the dispatcher's job."""
    own, slurm = site.dispatcher, site.slurm
    kept = [
        f"{long}={value}"
        for short, long in (*_ALWAYS, *(() if own.partition else _PLACE))
        for value in asking.take(slurm.options, short, long)[0]
        if not {"--time": own.walltime, "--qos": own.qos}.get(long)
    ]
    place = Slurm(partition=own.partition) if own.partition else slurm
    options = (*kept, *own.options)
    return replace(
        site,
        allocation=Allocation(
            nodes=1,
            cores=1,
            memory=own.memory or (None if "memory" in slurm.omit else _MEMORY),
            walltime=own.walltime or site.allocation.walltime,
        ),
        slurm=Slurm(
            account=slurm.account,
            partition=place.partition,
            qos=own.qos or place.qos,
            constraint=place.constraint,
            reservation=place.reservation,
            options=options,
        ),
    )


class SlurmJob:
    queues_successor = True

    def __init__(self, site: Site, name: str, folder: Path) -> None:
        self._site, self._request = as_site(site), Request(name, folder)
        self._cluster = min(asking.clusters(self._site), default="")
        self._commands = Commands(asking.environment(os.environ))

    def prologue(self) -> list[str]:
        return []  # sbatch passes the environment on.

    def check(self) -> Rejected | None:
        """SLURM accepts a job that is too long for its partition, and never starts it."""
        listing = self._commands.run(asking.partitions(self._cluster, hidden=True)).stdout
        partition = partitions.chosen(self._site, partitions.parse(listing))
        found = partition and partitions.exceeded(self._site, partition)
        return (
            Rejected(f"The {found[1]}.", found[0]) if found and not self._site.slurm.qos else None
        )

    def submit(self) -> Submitted:
        """Replace any job that waits. One that runs goes on, and the new one waits for its end."""
        if failure := self.withdraw():
            return failure
        *options, script = asking.sbatch(self._site, self._request)
        # Each job has a log of its own, since on NFS two hosts must not append to one.
        command = [*options, "--output=%j.log", "--dependency=singleton", script]
        return replies.sbatch(self._request.name, self._commands.run(command))

    def withdraw(self) -> Unknown | None:
        which = [f"--user={os.getuid()}", f"--name={self._request.name}", "--state=PENDING"]
        reply = self._commands.run(asking.scancel(self._cluster, which), retry=connection_failed)
        return None if reply.exit == 127 else replies.cancelled(reply)  # sbatch will say why.

    def status(self) -> Status | Unknown | None:
        rows = replies.queue(self._commands.run(asking.squeue(self._cluster)))
        if isinstance(rows, Unknown):
            return rows
        ours = [row for row in rows if row.name == self._request.name]
        for status in map(replies.status, sorted(ours, key=lambda row: row.state == "PENDING")):
            if not isinstance(status, Ended):
                return status
            if status.lingers:  # It is held, and starts once it is released.
                return Waiting(status.said)
        return None
