"""What is run. Counts are sized so that a slow peer's workload takes a second or two."""

from typing import NamedTuple


class Group(NamedTuple):
    seconds: int  # For one round, on two idle cores, with every peer installed.
    # A peer and its workloads for `compare.py`, or "solo" or "busy" and one for that module.
    starts: list[str]
    once: bool = False  # It passes or fails, mostly sleeps, or takes its own median.


GROUPS = {
    "calls": Group(
        60,
        [
            "pilotage cold noop:40000 latency:300 chain:500",
            "solo sync",
            "pool cold noop:15000 latency:300",
            "ray cold noop:4000 latency:200 chain:300",
            "parsl cold noop:2500 latency:200 chain:300",
            "dask cold noop:700 latency:60 chain:100",
            "dispy cold noop:400 latency:60",
            "taskvine cold noop:700 latency:200",
            "hyperqueue cold noop:15",
        ],
    ),
    "shell": Group(12, ["pilotage shell:2500", "xargs shell:2500", "hyperqueue-shell shell:1000"]),
    "short": Group(
        60,
        [
            *("pilotage short:4000", "pool short:2000", "ray short:1000", "parsl short:1500"),
            *("dask short:300", "dispy short:250", "taskvine short:500"),
            "hyperqueue-shell short:1000",
        ],
    ),
    "shared-arg": Group(
        20,
        [
            *("pilotage shared-arg:300", "ray shared-arg:300"),
            *("pilotage-unshared shared-arg:100", "pilotage-unshared shared-arg:1000"),
        ],
    ),
    "nested": Group(40, ["pilotage nested", "ray nested"]),
    "reduction": Group(
        90, [f"{peer} reduction" for peer in ("pilotage", "pilotage-unshared", "dask", "ray")]
    ),
    "backlog": Group(30, ["solo backlog"]),
    "swarm": Group(60, ["solo swarm"], once=True),
    "growth": Group(120, ["solo growth", "solo shapes"]),
    "pipeline": Group(1800, ["solo pipeline", "solo snakemake"], once=True),
    "mixed": Group(15, ["solo mixed"]),
    "crowd": Group(40, ["solo crowd"], once=True),
    "large": Group(60, ["solo large"], once=True),
    "busy": Group(450, ["busy short", "busy wide", "busy mixed"], once=True),
    "walltime": Group(350, ["solo walltime"], once=True),
    "polls": Group(330, ["solo polls"], once=True),
}
SLEEPING = ("walltime", "polls")
"""These need root and SLURM, use almost no CPU, and run side by side after the rest."""

MODULES = {
    "ray": "ray",
    "parsl": "parsl",
    "dask": "distributed",
    "dispy": "dispy",
    "hyperqueue": "hyperqueue",
    "hyperqueue-shell": "hyperqueue",
    "taskvine": "ndcctools",
}
"""The networked peers, and what a Python must have to run each."""
