"""Reads sinfo's list of partitions, and finds the key that a partition cannot meet. No I/O."""

import re

from pilotage.providers.outcomes import Partition
from pilotage.providers.slurm import asking, replies
from pilotage.providers.slurm.asking import MARK
from pilotage.site import Site


def parse(listing: str) -> list[Partition]:
    found: dict[str, Partition] = {}
    pattern = rf"^{re.escape(MARK)}([^|*]+)(\*?)\|(\w+)\|([^|]*)\|(\d+)\|(\d+)\+?\|(\d+)\+?\|(.*)$"
    for name, star, state, limit, nodes, cores, memory, gres in re.findall(pattern, listing, re.M):
        gpus = sum(map(int, re.findall(r"\bgpu(?::[^:,(]+)?:(\d+)(?=$|[,(])", gres.strip())))
        sizes = int(cores), int(memory) * 2**20, gpus
        first = Partition(name, *sizes, 0, replies.time_limit(limit), state, bool(star))
        known = found.setdefault(name, first)
        known.nodes += int(nodes)
        known.most_cores = max(known.most_cores, int(cores))
        known.cores, known.memory, known.gpus = map(
            min, sizes, (known.cores, known.memory, known.gpus)
        )
    return list(found.values())


def chosen(site: Site, partitions: list[Partition]) -> Partition | None:
    """The partition that the site names, or else the default one."""
    named = asking.partition(site)
    return next((p for p in partitions if (p.name == named if named else p.default)), None)


def exceeded(site: Site, partition: Partition) -> tuple[str, str] | None:
    """The first key that asks for more than the partition has, and what the partition has."""
    asked, time, cores = site.allocation, partition.walltime or 0, partition.most_cores
    for key, wanted, limit, fact in (
        ("walltime", asked.walltime, time, f"allows {asking.clock(time)} at most"),
        ("cores", asked.cores, cores, f"has at most {cores} cores on a node"),
        ("nodes", asked.nodes, partition.nodes, f"has {partition.nodes} nodes"),
    ):
        if wanted and limit and wanted > limit:
            return f"allocation.{key}", f'partition "{partition.name}" {fact}'
    return None
