"""Which key a partition cannot meet, when SLURM says only that one of them is too large.

Too long a walltime is queued as PartitionConfig until the scheduler's next pass has seen it.
"""

from pilotage.providers.commands import Reply
from pilotage.providers.outcomes import Rejected
from pilotage.providers.slurm import asking, replies
from pilotage.site import Site


def blame(site: Site, rejected: Rejected, partitions: Reply) -> Rejected:
    """`partitions` answers `asking.partitions`. Without a clear culprit, nothing changes."""
    named, asked = asking.partition(site), site.allocation
    rows = [
        row
        for row in replies.marked(partitions.stdout, 4)
        if (row[0].removesuffix("*") == named if named else row[0].endswith("*"))
        and row[2].isdecimal()
        and row[3].isdecimal()
    ]
    if not rows:
        return rejected
    name, time = rows[0][0].removesuffix("*"), rows[0][1]
    cores, nodes = max(int(row[2]) for row in rows), sum(int(row[3]) for row in rows)
    for key, wanted, limit, fact in (
        ("walltime", asked.walltime, replies.time_limit(time), f"allows {time} at most"),
        ("cores", asked.cores, cores, f"has at most {cores} cores on a node"),
        ("nodes", asked.nodes, nodes, f"has {nodes} nodes"),
    ):
        if wanted and limit and wanted > limit:
            return Rejected(f'{rejected.said}: partition "{name}" {fact}', f"allocation.{key}")
    return rejected
