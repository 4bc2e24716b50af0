"""Waiting and billing on a busy SLURM cluster of eight nodes. It prints a JSON line for each way.

    python -m benchmarks.busy WORKLOAD [SEED] [WAY...]

Each way of running the workload gets a real cluster of its own, and they run side by side under
the same background load. All jobs sleep, so that two real cores can stand for 3 x 32.
"""

import json
import math
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
_NODES, _CORES = 8, 4
_WARM_UP = 10  # Seconds of background load before the workload is submitted.
_LOAD = 0.9  # The share of the cluster that the background asks for.
_OTHERS = "background"  # The name of other users' jobs.
_LIMIT = 40  # The time that every job of a workload declares, in seconds.
_SITES = {
    "ranged": 'cores = [1, 4]\nwalltime = ["1m", "30m"]\nmax = 16',
    "fixed": 'cores = 4\nwalltime = "30m"\nmax = 16',
}
WAYS = (*_SITES, "sbatch")


class Step(NamedTuple):
    cores: int
    seconds: list[int]  # One job for each.


# The stages of a workload run one after another, and the steps of a stage together.
WORKLOADS = {
    "short": [[Step(1, [2] * 240)]],
    "wide": [[Step(1, [20])], [Step(1, [20] * 16)], [Step(1, [20])]],
    "mixed": [
        [Step(1, [5, 10, 15, 20] * 6), Step(2, [5, 10, 15, 20] * 2), Step(4, [5, 10, 15, 20])]
    ],
}


def background(seed: int) -> Iterator[tuple[float, list[str]]]:
    """Other users' jobs: when each is submitted, and how. The first fill the cluster at once."""
    dice, asked = random.Random(seed), 0.0
    while True:
        nodes, cores = dice.choices([(1, 1), (1, 2), (1, 4), (2, 4), (6, 4)], [4, 4, 4, 2, 1])[0]
        seconds = dice.randint(15, 60)
        minutes = math.ceil(seconds * dice.uniform(1, 4) / 60)  # People ask for more than they use.
        shape = [f"--nodes={nodes}", f"--cpus-per-task={cores}", f"--time={minutes}"]
        yield max(0.0, asked - 45), [*shape, f"--job-name={_OTHERS}", f"--wrap=sleep {seconds}"]
        asked += nodes * cores * seconds / (_LOAD * _NODES * _CORES)


def _sbatch(*options: str) -> str:
    command = ["sbatch", "--parsable", "--output=/dev/null", *options]
    return subprocess.check_output(command, text=True).strip()


def _replay(seed: int) -> None:
    began = time.monotonic()
    for due, options in background(seed):
        time.sleep(max(0.0, began + due - time.monotonic()))
        _sbatch(*options)


def _command(seconds: object) -> str:
    return f"sleep {seconds} && date +%s.%N >> ends"


def _by_sbatch(stages: list[list[Step]]) -> None:
    earlier: list[str] = []
    for stage in stages:
        after = [f"--dependency=afterok:{':'.join(earlier)}"] if earlier else []
        earlier = [
            _sbatch(f"-c{step.cores}", f"--time=0:{_LIMIT}", *after, f"--wrap={_command(seconds)}")
            for step in stage
            for seconds in step.seconds
        ]


def _by_pilotage(stages: list[list[Step]], allocation: str) -> None:
    tables, earlier = [], []
    for number, stage in enumerate(stages):
        names = [f"stage{number}-cores{step.cores}" for step in stage]
        for name, step in zip(names, stage, strict=True):
            items = [f"{index}-{seconds}" for index, seconds in enumerate(step.seconds)]
            tables.append(
                f"[steps.{name}]\nafter = {earlier}\nforeach = {items}\ncores = {step.cores}\n"
                f"time = '{_LIMIT}s'\nrun = '{_command('${item#*-}')}'\n"
            )
        earlier = names
    Path("pipeline.toml").write_text("\n".join(tables))
    Path("site.toml").write_text(f'provider = "slurm"\n[allocation]\n{allocation}\n')
    command = ["-m", "pilotage", "run", "pipeline.toml", "--site=site.toml", "--run=run"]
    subprocess.run([sys.executable, *command], stdout=sys.stderr, check=True)


def _ours() -> list[list[str]]:
    """The state, cores, start and end of each scheduler job of the workload."""
    command = ["squeue", "--noheader", "--states=all", "--format=%j %T %C %S %e %N"]
    environment = os.environ | {"SLURM_TIME_FORMAT": "%s"}
    rows = map(str.split, subprocess.check_output(command, env=environment, text=True).splitlines())
    return [row[1:] for row in rows if row[0] != _OTHERS]


def measure(workload: str, seed: int, way: str) -> dict[str, object]:
    """Runs on a cluster's submit host, in an empty folder."""
    stages = WORKLOADS[workload]
    steps = [step for stage in stages for step in stage]
    threading.Thread(target=_replay, args=(seed,), daemon=True).start()
    time.sleep(_WARM_UP)
    began = time.time()
    if way in _SITES:
        _by_pilotage(stages, _SITES[way])
    else:
        _by_sbatch(stages)
    while any(row[0] in ("PENDING", "RUNNING", "COMPLETING") for row in _ours()):
        time.sleep(2)
    ends = [float(line) for line in Path("ends").read_text().split()]
    if len(ends) != sum(len(step.seconds) for step in steps):
        raise RuntimeError(f"{way}: {len(ends)} jobs ended, so some were lost or ran twice")
    # Only a job that started has nodes. SLURM's own record is the bill.
    started = [row for row in _ours() if len(row) == 5]
    billed = sum(int(cores) * (int(end) - int(start)) for _, cores, start, end, _ in started)
    used = sum(step.cores * sum(step.seconds) for step in steps)
    return {
        "peer": way,
        "work": f"busy-{workload}",
        "tasks": len(ends),
        "finish_s": round(max(ends) - began, 1),
        "use": round(used / billed, 3),
        "scheduler_jobs": len(started),
    }


def _on_a_cluster(workload: str, seed: str, way: str) -> int:
    testbed = ["bash", str(ROOT / "tests/testbed/slurm-cluster")]
    settings = [
        "MinJobAge=3600",  # Ended jobs stay listed, for the bill.
        # Time is compressed about tenfold, and the scheduler's own intervals with it.
        "SchedulerParameters=sched_interval=2,batch_sched_delay=0,bf_interval=3,bf_resolution=6",
    ]
    with tempfile.TemporaryDirectory() as scratch:
        cluster = f"{scratch}/slurm"
        inner = [sys.executable, "-m", "benchmarks.busy", "--inside", workload, seed, way]
        try:
            subprocess.run([*testbed, "up", cluster, str(_NODES), *settings], check=True)
            environment = os.environ | {"PYTHONPATH": str(ROOT)}
            command = [*testbed, "run", cluster, "--", *inner]
            return subprocess.call(command, cwd=scratch, env=environment)
        finally:
            subprocess.call([*testbed, "down", cluster], stdout=sys.stderr)


def main(arguments: list[str]) -> int:
    if arguments[:1] == ["--inside"]:
        _, workload, seed, way = arguments
        print(json.dumps(measure(workload, int(seed), way)), flush=True)
        return 0
    workload, seed = [*arguments, "1"][:2] if arguments else ("", "")
    ways = arguments[2:] or WAYS
    if workload not in WORKLOADS or not seed.isdecimal() or set(ways) - set(WAYS):
        sys.exit(f"{__doc__}\nThe workloads: {', '.join(WORKLOADS)}\nThe ways: {', '.join(WAYS)}")
    with ThreadPoolExecutor() as threads:
        return max(threads.map(partial(_on_a_cluster, workload, seed), ways))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
