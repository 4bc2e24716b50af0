"""Reads sinfo's list of partitions, and finds the key that a partition cannot meet. No I/O."""

import re

from pilotage.providers.outcomes import Partition, Rejected
from pilotage.providers.slurm import asking, hostlist, replies
from pilotage.providers.slurm.asking import MARK
from pilotage.site import Site

_LINE = re.compile(
    rf"^{re.escape(MARK)}(?P<name>[^|*]+)(?P<default>\*?)\|(?P<state>\w+)\|(?P<time>[^|]*)"
    r"\|(?P<nodes>\d+)\|(?P<cores>\d+)\+?\|(?P<memory>\d+)\+?\|(?P<sharing>[^|]*)"
    r"\|(?P<fewest>\d*)(?P<range>-(?P<most>\d*))?[^|]*\|(?P<names>[^|]*)\|(?P<gres>.*)$",
    re.MULTILINE,
)
_GPUS = re.compile(r"\bgpu(?::[^:,(]+)?:(\d+)(?=$|[,(])")


def parse(listing: str) -> list[Partition]:
    found: dict[str, Partition] = {}
    for line in _LINE.finditer(listing):
        cores, memory = int(line["cores"]), int(line["memory"]) * 2**20
        gpus = sum(map(int, _GPUS.findall(line["gres"].strip())))
        most = line["most"] if line["range"] else line["fewest"]
        first = Partition(
            *(line["name"], cores, memory, gpus, 0, replies.time_limit(line["time"])),
            state=line["state"],
            default=bool(line["default"]),
            shared=line["sharing"] != "EXCLUSIVE",
            job_nodes=(int(line["fewest"] or 1), int(most) if most else None),
        )
        known = found.setdefault(first.name, first)
        known.nodes += int(line["nodes"])
        known.names += hostlist.expand(line["names"])
        known.cores, known.most_cores = min(known.cores, cores), max(known.most_cores, cores)
        known.memory, known.most_memory = min(known.memory, memory), max(known.most_memory, memory)
        known.gpus, known.most_gpus = min(known.gpus, gpus), max(known.most_gpus, gpus)
    return list(found.values())


def chosen(site: Site, partitions: list[Partition]) -> Partition | None:
    """The partition that the site names, or else the default one."""
    named = asking.partition(site)
    return next((p for p in partitions if (p.name == named if named else p.default)), None)


def exceeded(site: Site, partition: Partition) -> tuple[str, str] | None:
    """The first key that the partition can never meet, and what the partition has."""
    asked, omitted = site.allocation, asking.omitted(site)
    time, nodes = partition.walltime or 0, asked.nodes or 1
    cores, memory, gpus = partition.most_cores, partition.most_memory, partition.most_gpus
    fewest, most = partition.job_nodes
    for key, too_much, fact in (
        ("walltime", (asked.walltime or 0) > time > 0, f"allows {asking.clock(time)} at most"),
        ("cores", (asked.cores or 0) > cores, f"has at most {cores} cores on a node"),
        ("memory", (asked.memory or 0) > memory, f"has at most {memory >> 20}MB on a node"),
        ("gpus", (asked.gpus or 0) > gpus, f"has at most {gpus} GPUs on a node"),
        ("nodes", nodes > partition.nodes, f"has {partition.nodes} nodes"),
        ("nodes", nodes > (most or nodes), f"gives a job at most {most} nodes"),
        ("nodes", nodes < fewest, f"gives a job at least {fewest} nodes"),
    ):
        # A partition of dynamic nodes may have none at the moment, and so no known size.
        if too_much and key not in omitted and (partition.nodes or key == "walltime"):
            return f"allocation.{key}", f'partition "{partition.name}" {fact}'
    return None


def explain(site: Site, rejected: Rejected, partitions: list[Partition]) -> Rejected:
    """SLURM often says only that some part of a request is too large. This names the part."""
    partition = chosen(site, partitions)
    found = partition and exceeded(site, partition)
    return Rejected(f"{rejected.said}: {found[1]}", found[0]) if found else rejected
