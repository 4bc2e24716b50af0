"""Many jobs: what they cost to hold and to commit."""

import concurrent.futures
import json
import multiprocessing
import os
import sqlite3
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

import psutil

import pilotage
from benchmarks.compare import Result

CLI = [sys.executable, "-m", "pilotage"]


def executor(allocation: str = "cores = 2", provider: str = "local") -> pilotage.Executor:
    """`allocation` begins that table of the site file, and may go on to others."""
    Path("site.toml").write_text(f'provider = "{provider}"\n[allocation]\n{allocation}\n')
    return pilotage.Executor("site.toml", run="run")


def dispatcher() -> psutil.Process:
    status = subprocess.check_output([*CLI, "status", "run", "--json"])
    return psutil.Process(json.loads(status)["dispatcher"]["pid"])


def timed(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def wait_until(condition: Callable[[], object], every: float = 0.01, limit: float = 300) -> None:
    deadline = time.monotonic() + limit
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"still waiting after {limit} s")
        time.sleep(every)


def check(right: bool) -> None:
    if not right:
        raise RuntimeError("wrong results")


def increment(value: int) -> int:
    return value + 1


def sync(n: int) -> Result:
    """What syncing adds to a commit, on the disk that holds the runs."""

    def commit(synchronous: str) -> float:
        db = sqlite3.connect(synchronous, isolation_level=None)
        db.executescript(
            "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL;"
            f"PRAGMA synchronous = {synchronous}; CREATE TABLE rows (value)"
        )
        insert = "INSERT INTO rows VALUES (1)"
        return statistics.median(timed(db.execute, insert) for _ in range(n))

    return {"sync_ms": (commit("FULL") - commit("OFF")) * 1e3}


def gated(number: int) -> None:
    """The first two hold both cores until the gate opens. A later one shows that work goes on."""
    if number < 2:
        wait_until(Path("gate").exists, every=0.2, limit=3600)
    else:
        Path("resumed").touch()


def _fill(n: int, pipe: Connection) -> None:
    pool = executor()
    check(pool.submit(increment, 0).result() == 1)
    both = psutil.Process(), dispatcher()
    before = [process.memory_info().rss for process in both]
    start = time.perf_counter()
    futures = [pool.submit(gated, number) for number in range(n)]
    check(futures[-1].id == n + 1)
    seconds = time.perf_counter() - start
    script, held = ((p.memory_info().rss - rss) / n for p, rss in zip(both, before, strict=True))
    pipe.send({"script_bytes": script, "dispatcher_bytes": held, "submit_s": seconds})
    pipe.recv()


def _standard_future_bytes(n: int = 100_000) -> float:
    before = psutil.Process().memory_info().rss
    futures: list[object] = [concurrent.futures.Future() for _ in range(n)]
    return (psutil.Process().memory_info().rss - before) / len(futures)


def backlog(n: int) -> Result:
    """Jobs that cannot start. Then the script and the dispatcher are killed, and work resumes."""
    ours, theirs = multiprocessing.Pipe()
    script = multiprocessing.get_context("fork").Process(target=_fill, args=(n, theirs))
    script.start()
    theirs.close()
    figures: Result = ours.recv()
    figures["status_s"] = timed(dispatcher)
    holder = dispatcher()
    script.kill()
    holder.kill()
    psutil.wait_procs([holder], 5)
    figures["idle_status_s"] = timed(subprocess.check_output, [*CLI, "status", "run", "--json"])
    check(not os.path.exists("resumed"))
    Path("gate").touch()
    resubmit = subprocess.Popen([*CLI, "resubmit", "run"], stdin=subprocess.DEVNULL)
    figures["resume_s"] = timed(wait_until, Path("resumed").exists)
    resubmit.kill()
    return {**figures, "future_bytes": _standard_future_bytes()}
