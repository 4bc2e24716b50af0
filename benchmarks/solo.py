"""Run one of Pilotage's own workloads, and print the result as one JSON line.

    python -m benchmarks.solo backlog [SIZE]

Each runs in a scratch folder: in the namespaces of `compare.py`, or on the test SLURM cluster.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import cloudpickle

from benchmarks import allocations, compare, data, growth, pipelines, scale, shapes, swarm

ROOT = Path(__file__).resolve().parent.parent
WORKS = {
    "sync": (scale.sync, 300),
    "backlog": (scale.backlog, 1_000_000),
    "growth": (growth.growth, 5000),
    "shapes": (shapes.shapes, 1000),
    "pipeline": (pipelines.pipeline, 100_000),
    "snakemake": (pipelines.snakemake, 300),
    "swarm": (swarm.swarm, 10_000),
    "crowd": (data.crowd, 10_000),
    "large": (data.large, 3 * 10**9),
    "mixed": (allocations.mixed, 200),
    "walltime": (allocations.walltime, 300),
    "polls": (allocations.polls, 180),
}
ON_SLURM = ("walltime", "polls")


def on_slurm(*arguments: str) -> int:
    testbed = ["bash", str(ROOT / "tests/testbed/slurm-cluster")]
    with tempfile.TemporaryDirectory() as scratch:
        cluster = f"{scratch}/slurm"
        try:
            subprocess.run([*testbed, "up", cluster, "2"], stdout=sys.stderr, check=True)
            command = [*testbed, "run", cluster, "--", sys.executable, *arguments]
            return subprocess.call(command, cwd=scratch)
        finally:
            subprocess.call([*testbed, "down", cluster], stdout=sys.stderr)


def main(work: str = "", size: str = "", isolated: str = "") -> None:
    if work not in WORKS:
        sys.exit(f"{__doc__}\nThe workloads: {', '.join(WORKS)}")
    function, n = WORKS[work][0], int(size or WORKS[work][1])
    if not isolated:
        os.environ["PYTHONPATH"] = str(ROOT)
        enter = on_slurm if work in ON_SLURM else compare.isolate
        sys.exit(enter("-m", "benchmarks.solo", work, str(n), "isolated"))
    out = os.dup(1)
    os.dup2(2, 1)
    if work == "crowd":  # Its nodes stand for ones that cannot import this package.
        cloudpickle.register_pickle_by_value(compare)
    figures = {name: round(value, 4) for name, value in function(n).items()}
    line = json.dumps({"peer": "pilotage", "work": work, "tasks": n, **figures})
    os.write(out, f"{line}\n".encode())
    os._exit(0)  # An orderly exit would wait for the backlog.


if __name__ == "__main__":
    main(*sys.argv[1:])
