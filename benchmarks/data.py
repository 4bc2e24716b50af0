"""Large values: one argument for many workers, and gigabytes for one."""

import os
import pickle
import resource
import select
import threading
import time

import psutil

import pilotage
from benchmarks.compare import MIB, Result, results, task
from benchmarks.scale import check, dispatcher, executor, timed, wait_until
from benchmarks.swarm import connect
from pilotage.wire import messages as m

_WORKERS = 52


class _Probe(threading.Thread):
    """Sends the dispatcher five heartbeats a second, and follows the submitter's memory."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.slowest = 0.0
        self.memory: list[int] = []
        self._processes = psutil.Process(), dispatcher()
        self._channel = connect()

    def run(self) -> None:
        channel = self._channel
        channel.send(m.ClientHello(m.PROTOCOL, "probe", observer=True))
        while True:
            beat = m.Heartbeat(time.monotonic())
            channel.send(beat)
            channel.flush()
            while beat not in channel.receive():
                select.select([channel], [], [], 0.1)
                self.slowest = max(self.slowest, time.monotonic() - beat.sent)
            self.memory.append(sum(process.memory_info().rss for process in self._processes))
            time.sleep(0.2)


def crowd(n: int) -> Result:
    """The same 4 MB dict for each job, on workers that share no files."""
    pool = executor(
        f"cores = 1\nmin = {_WORKERS}\nmax = {_WORKERS}\n[worker]\nshared_filesystem = false\n"
        "init = 'export TMPDIR=$(mktemp -d)'"  # A cache for each, as on nodes of their own.
    )
    pool.submit(task, 0, 0, None).result()
    wait_until(lambda: len(pool.status()["workers"]) == _WORKERS, every=0.5)
    workers = {worker["id"] for worker in pool.status()["workers"]}
    payload = {"weights": {i: i / 7 for i in range(1000)}, "blob": os.urandom(4_000_000)}
    probe = _Probe()
    probe.start()
    sent = psutil.net_io_counters().bytes_sent
    peaks = []
    for count in (n // 10, n):  # Sending the dict costs memory once, in the first round.
        # The pause makes the jobs long enough to spread over all the workers.
        values = results([pool.submit(task, i, 0.1, payload) for i in range(count)])
        check(values == list(range(1, count + 1)) and probe.is_alive())
        peaks.append(max(probe.memory))
    sent = psutil.net_io_counters().bytes_sent - sent
    kept = {worker["id"] for worker in pool.status()["workers"] if worker["state"] == "connected"}
    with pilotage.open("run") as run:
        repeated = sum(job.attempt != 1 for job in run.jobs())
    return {
        "workers": _WORKERS,
        "lost": len(workers - kept) + repeated,
        "copies_per_node": sent / len(pickle.dumps(payload)) / _WORKERS,
        "slowest_echo_s": probe.slowest,
        "kib_per_job": (peaks[1] - peaks[0]) / n / 1024,
        "peak_mib": peaks[1] / MIB,
    }


def large(size: int) -> Result:
    """One NumPy array as an argument, and another as a result."""
    import numpy

    pool, count = executor(), size // 8

    def argument() -> None:
        check(pool.submit(numpy.sum, numpy.ones(count)).result() == count)

    def result() -> None:
        check(pool.submit(numpy.full, count, 2.0).result().sum() == 2 * count)

    figures = {"argument_s": timed(argument), "result_s": timed(result)}
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return {**figures, "script_copies": peak / size}
