"""Simulated workers: each has its own TLS connection, and answers every lease at once."""

import ctypes
import functools
import multiprocessing
import pickle
import platform
import queue
import resource
import select
import ssl
import threading
import time
from collections import deque
from statistics import median
from typing import Any

import pilotage
from benchmarks.compare import MIB, Result, results
from benchmarks.scale import check, dispatcher, executor, increment, timed, wait_until
from pilotage.rundir import holder
from pilotage.rundir.layout import Layout
from pilotage.wire import messages as m
from pilotage.wire import tls
from pilotage.wire.channel import Closed, TlsChannel

_LEASE = 900.0  # The default.
_INTERVAL = m.heartbeat_interval(_LEASE)
_JOBS = 40_000
_ROUNDS = 3
_DURATION = 10  # Microseconds: about what a real worker reports for a call that does nothing.
_RESULT = pickle.dumps(1)


@functools.cache
def _acceptor() -> tuple[int, ssl.SSLContext]:
    found = holder.read(Layout("run"))
    assert found is not None
    return found.port, tls.peer_context(Layout("run").peer_key)


def connect() -> TlsChannel:
    port, context = _acceptor()
    return tls.dial(["127.0.0.1"], port, context, 60)[0]


class _Counts(ctypes.Structure):
    _fields_ = (
        ("wanted", ctypes.c_int),
        ("welcomed", ctypes.c_int),
        ("echoed", ctypes.c_int),  # Workers that have had a heartbeat answered.
        ("expired", ctypes.c_int),  # Connections ended, and leases killed.
        ("slowest", ctypes.c_double),
    )


def _recruit(counts: Any, numbers: Any, recruits: queue.SimpleQueue[TlsChannel]) -> None:
    for number in numbers:
        wait_until(lambda: number < counts.wanted, every=0.05)  # noqa: B023
        channel = connect()
        name, python = f"simulated-{number}", platform.python_version()
        channel.send(
            m.WorkerHello(
                *(m.PROTOCOL, name, 1, "", name, 1, 2**32, 0, _LEASE, None),
                *(python, True, "tls", "127.0.0.1", [], []),
            )
        )
        channel.flush()
        recruits.put(channel)


def _answer(lease: m.Lease) -> m.Results:
    row = m.DONE, time.time_ns() // 1000, _DURATION, 0, _RESULT, None
    return m.Results(lease.jobs, lease.fences, *([value] * len(lease.jobs) for value in row))


def _simulate(n: int, counts: Any) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    recruits: queue.SimpleQueue[TlsChannel] = queue.SimpleQueue()
    numbers = iter(range(n))
    for _ in range(4):
        threading.Thread(target=_recruit, args=(counts, numbers, recruits), daemon=True).start()
    poller, channels, echoed = select.epoll(), {}, set()
    beats: deque[tuple[float, TlsChannel]] = deque()
    while True:
        now, touched = time.monotonic(), []
        while not recruits.empty():
            channel = recruits.get()
            channels[channel.fileno()] = channel
            poller.register(channel, select.EPOLLIN)
            beats.append((now + _INTERVAL, channel))
        while beats and beats[0][0] <= now:
            channel = beats.popleft()[1]
            channel.send(m.Heartbeat(now))
            beats.append((now + _INTERVAL, channel))
            touched.append(channel)
        for descriptor, _ in poller.poll(0.02):
            channel = channels[descriptor]
            try:
                messages = channel.receive()
            except Closed:
                counts.expired += 1
                poller.unregister(descriptor)
                continue
            for message in messages:
                if isinstance(message, m.Lease):
                    channel.send(_answer(message))
                    channel.flush()
                elif isinstance(message, m.Heartbeat):
                    counts.slowest = max(counts.slowest, time.monotonic() - message.sent)
                    echoed.add(descriptor)
                counts.welcomed += isinstance(message, m.Welcome)
                counts.expired += isinstance(message, m.Kill | m.Stop)
        for channel in touched:
            channel.flush()
        counts.echoed = len(echoed)


def swarm(n: int) -> Result:
    """The rate of calls on ten workers, and then on `n`. Joining is slow, so it is done once."""
    spawning = multiprocessing.get_context("spawn")
    counts = spawning.RawValue(_Counts)
    pool = executor("cores = 1\nmax = 0")
    check(pool.submit(increment, 0).id == 1)
    spawning.Process(target=_simulate, args=(n, counts), daemon=True).start()
    held = dispatcher()

    def calls(count: int) -> None:
        check(results([pool.submit(increment, i) for i in range(count)]) == [1] * count)

    figures = {}
    for name, workers in (("few", 10), ("many", n)):
        counts.wanted = workers
        figures[f"{name}_join_s"] = timed(wait_until, lambda: counts.welcomed == counts.wanted)
        calls(1000)
        cpu = sum(held.cpu_times()[:2])
        figures[f"{name}_per_s"] = median(_JOBS / timed(calls, _JOBS) for _ in range(_ROUNDS))
        figures[f"{name}_cpu_us"] = (sum(held.cpu_times()[:2]) - cpu) / (_ROUNDS * _JOBS) * 1e6
    wait_until(lambda: counts.echoed + counts.expired >= n)
    with pilotage.open("run") as run:
        connected = sum(worker["state"] == "connected" for worker in run.status()["workers"])
    return {
        **figures,
        "expired": max(counts.expired, n - connected),
        "slowest_echo_s": counts.slowest,
        "dispatcher_mib": held.memory_info().rss / MIB,
    }
