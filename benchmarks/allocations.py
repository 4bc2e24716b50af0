"""How well allocations are used. The jobs sleep, so that few real cores can stand for many."""

import os
import random
import shutil
import subprocess
import time
from pathlib import Path

from benchmarks.compare import Result, results
from benchmarks.scale import CLI, check, executor, wait_until
from pilotage.ledger.reader import Reader
from pilotage.rundir.layout import Layout

_CORES = 16
_SETTLING = 130  # Seconds for which polls may still be backing off.
_COMMANDS = ("sbatch", "salloc", "squeue", "sinfo", "sacct", "scontrol", "scancel", "sacctmgr")
_PIPELINE = """\
[steps.first]
foreach = {{range = [1, {}]}}
run = "sleep $((2 + item % 5))"

[steps.second]
foreach = {{step = "first"}}
run = "sleep $((4 + item % 9))"
"""


def nap(seconds: float) -> tuple[float, float]:
    start = time.monotonic()
    time.sleep(seconds)
    return start, time.monotonic()


def mixed(n: int) -> Result:
    """Jobs of 1, 2 and 4 cores in random order, from the first's start to the last's."""
    pool, dice = executor(f"cores = {_CORES}"), random.Random(0)
    results([pool.submit(time.sleep, 0.3) for _ in range(_CORES)])
    widths = dice.choices((1, 2, 4), k=n)
    spans = results([pool.options(cores=c).submit(nap, dice.uniform(0.25, 0.75)) for c in widths])
    first, last = min(spans)[0], max(spans)[0]
    used = sum(c * (min(end, last) - start) for c, (start, end) in zip(widths, spans, strict=True))
    return {"use": used / (_CORES * (last - first))}


def walltime(seconds: int) -> Result:
    """A pipeline with this much work for four cores, in allocations of one minute."""
    items = seconds * 4 // 12  # An item takes 12 s on average.
    Path("pipeline.toml").write_text(_PIPELINE.format(items))
    Path("site.toml").write_text('provider = "slurm"\n[allocation]\ncores = 4\nwalltime = "1m"\n')
    start = time.monotonic()
    subprocess.run([*CLI, "run", "pipeline.toml", "--site=site.toml", "--run=run"], check=True)
    with Reader(Layout("run")) as reader:
        usage, allocations = list(reader.items("usage")), list(reader.items("allocations"))
    check(sum(step["done"] for step in usage) == 2 * items)
    lost, spent = (sum(s[name] for s in usage) for name in ("lost_core_seconds", "core_seconds"))
    used = sum(allocation["started"] is not None for allocation in allocations)
    return {"lost": lost / spent, "allocations": used, "wall_s": time.monotonic() - start}


def polls(seconds: int) -> Result:
    """The SLURM commands that a busy run of eight allocations starts, once it has settled."""
    shims, log = Path("shims").absolute(), Path("calls").absolute()
    shims.mkdir()
    for name in filter(shutil.which, _COMMANDS):
        script = f'#!/bin/sh\necho {name} >>"{log}"\nexec "{shutil.which(name)}" "$@"\n'
        (shims / name).write_text(script)
        (shims / name).chmod(0o755)
    os.environ["PATH"] = f"{shims}:{os.environ['PATH']}"
    pool = executor("cores = 1\nmax = 8", "slurm")
    futures = [pool.submit(time.sleep, 2) for _ in range(10_000)]
    wait_until(lambda: len(pool.status()["workers"]) == 8, every=1)
    time.sleep(_SETTLING)
    before, done = log.read_text().split(), sum(future.done() for future in futures)
    time.sleep(seconds)
    calls = len(log.read_text().split()) - len(before)
    done = sum(future.done() for future in futures) - done
    check(before.count("sbatch") >= 8 and done > 0)
    pool.shutdown(cancel_futures=True)
    return {"calls_per_minute": calls / seconds * 60, "jobs": done}
