"""Time one task executor on some workloads, and print each result as one JSON line.

    compare.py --peer dask --work cold noop:800 latency

Needs Linux, psutil and the chosen peer. Each run gets its own network (loopback only) and
PID namespace: nothing leaves the machine, no process outlives the run, and every byte and
CPU second in there is the peer's. An adapter's docstring says how its peer is used.
"""

import argparse
import contextlib
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import psutil

HOST = "127.0.0.1"
MIB = 2**20
MEMORY_LIMIT = 6144 * MIB
PART = 5_000_000  # bytes of each result in a reduction
SHELL = ["bash", "--norc", "-euo", "pipefail", "-c", "--", "true"]  # as Pilotage starts it
Result = dict[str, float]


def task(value: int, seconds: float, payload: object) -> int:
    if seconds:
        import time  # dispy ships a function's source, without its globals

        time.sleep(seconds)
    return value + 1


def leaf(value: int) -> Any:
    import numpy

    return numpy.full(PART // 8, value)


def add(left: Any, right: Any) -> Any:
    return left + right


def nested_count(leaves: int) -> int:
    """Counts the leaves of a binary tree. Each inner call submits two more, and waits for them."""
    if leaves == 1:
        return 1
    import pilotage

    parts = leaves // 2, leaves - leaves // 2
    return sum(results([pilotage.context().submit(nested_count, part) for part in parts]))


def results(futures: list[Any]) -> list[int]:
    return [future.result() for future in futures]


def spawn(*command: str) -> None:
    subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=sys.stderr)


class Pool:
    """ProcessPoolExecutor: no network, no durability. Also the adapters' interface."""

    daemons: tuple[str, ...] = ()  # command-line marks of other submitting-side processes
    chains = False  # whether a handle can be passed as `value`, to make a dependency
    warm_ups = 8  # rounds, at most
    shell: Callable[[int], float]  # runs SHELL so many times -> the wall time
    submit: Callable[[Any, float, object], Any]  # task's arguments -> a handle
    gather: Callable[[list[Any]], Any]  # handles -> their values
    call: Callable[..., Any]  # any function and its arguments -> a handle whose value may be freed
    count: Callable[[int], int]  # as `nested_count`
    folder = "."  # where it keeps results on the submitting host's disk

    def start(self, workers: int) -> None:
        from concurrent.futures import ProcessPoolExecutor

        self.submit, self.gather = partial(ProcessPoolExecutor(workers).submit, task), results

    def flush(self) -> Any:
        """Hand over whatever `submit` held back."""


class Pilotage(Pool):
    """The local provider with default settings, and a named run on disk."""

    daemons = ("pilotage.dispatch",)
    chains = True
    site = 'provider = "local"\n[allocation]\ncores = {}\n'
    folder = "run"

    def start(self, workers: int) -> None:
        import pilotage

        Path("site.toml").write_text(self.site.format(workers))
        self.pool = pilotage.Executor("site.toml", run="run")
        self.submit, self.gather = partial(self.pool.submit, task), results
        self.count = lambda leaves: self.pool.submit(nested_count, leaves).result()
        self.call = lambda *call: self.pool.options(keep=False).submit(*call)

    def shell(self, n: int) -> float:
        start = time.perf_counter()
        results([self.pool.shell("true") for _ in range(n)])
        return time.perf_counter() - start


class PilotageUnshared(Pilotage):
    """The same, with a worker that leaves the run directory alone: all data crosses the wire."""

    site = Pilotage.site + "[worker]\nshared_filesystem = false\n"


class Xargs(Pool):
    """`xargs -P`: nothing but starting processes."""

    def start(self, workers: int) -> None:
        self.command = ["xargs", f"-P{workers}", "-n1", *SHELL]

    def shell(self, n: int) -> float:
        start = time.perf_counter()
        subprocess.run(self.command, input=b"job\n" * n, check=True)
        return time.perf_counter() - start


class Parsl(Pool):
    """HighThroughputExecutor, one local block, logging off, prefetch on, encrypted."""

    daemons = ("interchange",)
    chains = True

    def start(self, workers: int) -> None:
        import parsl

        executor = parsl.HighThroughputExecutor(
            address=HOST,
            max_workers_per_node=workers,
            cores_per_worker=0.01,
            prefetch_capacity=4 * workers,
            provider=parsl.providers.LocalProvider(init_blocks=1, max_blocks=1),
        )
        parsl.load(parsl.Config([executor], initialize_logging=False, strategy_period=0.2))
        self.submit, self.gather = parsl.python_app(task), results


class Dask(Pool):
    """Scheduler inside the client, as dask-jobqueue has it; no dashboard; pure=False."""

    chains = True

    def start(self, workers: int) -> None:
        from distributed import Client

        client = Client(n_workers=workers, threads_per_worker=1, memory_limit=0, host=HOST,
                        dashboard_address=None)  # fmt: skip
        self.submit, self.gather = partial(client.submit, task, pure=False), client.gather
        self.call = partial(client.submit, pure=False)


class Dispy(Pool):
    """JobCluster; one dispynode per two slots, as a node refuses more slots than cores."""

    def start(self, workers: int) -> None:
        import dispy

        nodes = [f"127.0.0.{2 + i}" for i in range(workers // 2)]
        for node in nodes:
            spawn("dispynode.py", "--daemon", "-c", "2", "-i", node, "--scheduler_host", HOST,
                  "--dest_path_prefix", os.path.abspath(node))  # fmt: skip

        def setup() -> int:
            return 2  # fork jobs from the setup process; otherwise a quick job can hang its node

        cluster = dispy.JobCluster(task, nodes=nodes, host=HOST, ping_interval=1, setup=setup)
        self.submit, self.gather = cluster.submit, lambda jobs: [job() for job in jobs]


class HyperQueue(Pool):
    """LocalCluster; calls are batched into one job, with no output files. Returns no values."""

    chains = True
    warm_ups = 1  # its client looks once a second, so no round ever seems quick

    def start(self, workers: int) -> None:
        from hyperqueue import Job, LocalCluster
        from hyperqueue.cluster import WorkerConfig

        self.cluster = LocalCluster(worker_config=WorkerConfig(cores=workers))
        self.client, self.job = self.cluster.client(), Job()
        self.submit = lambda value, seconds, payload: self.add(
            seconds, payload, deps=[] if isinstance(value, int) else [value], stdout=None,
            stderr=None,
        )  # fmt: skip
        self.gather = lambda _: self.client.wait_for_jobs([self.flush()]) and None

    def add(self, seconds: float, payload: object, **options: Any) -> Any:
        return self.job.function(task, args=(0, seconds, payload), **options)

    def flush(self) -> Any:
        job, self.job = self.job, type(self.job)()
        return self.client.submit(job)


class HyperQueueShell(HyperQueue):
    """The same, running `sleep` in place of a Python function. Ignores the payload."""

    def add(self, seconds: float, payload: object, **options: Any) -> Any:
        return self.job.program(["sleep", str(seconds)], **options)

    def shell(self, n: int) -> float:
        """Ends when a last, least urgent task leaves a file, so that polling adds nothing."""
        start, last = time.perf_counter(), Path("last").absolute()
        for _ in range(n):
            self.job.program(SHELL, stdout=None, stderr=None, priority=1)
        self.job.program(["touch", str(last)], stdout=None, stderr=None, priority=0)
        job = self.flush()
        while not last.exists():
            time.sleep(0.005)
        seconds = time.perf_counter() - start
        last.unlink()
        self.client.wait_for_jobs([job])
        return seconds


class TaskVine(Pool):
    """FunctionCall on a library in direct (no fork) mode, one-core workers."""

    def start(self, workers: int) -> None:
        import ndcctools.taskvine as vine

        manager = vine.Manager(port=0)
        manager.install_library(
            manager.create_library_from_functions("lib", task, add_env=False, exec_mode="direct")
        )
        for _ in range(workers):
            spawn("vine_worker", "--cores=1", "--disk=8000", HOST, str(manager.port))

        def submit(*args: object) -> Any:
            manager.submit(call := vine.FunctionCall("lib", "task", *args))
            return call

        def gather(calls: list[Any]) -> list[int]:
            while not manager.empty():
                manager.wait(5)
            return [call.output for call in calls]

        self.submit, self.gather = submit, gather


class Ray(Pool):
    """One local node, no dashboard, a 1 GiB object store."""

    daemons = ("/gcs_server ", "/raylet/raylet ")
    chains = True

    def start(self, workers: int) -> None:
        import ray

        # Without this file Ray asks cloud metadata services, even with usage statistics off.
        Path("~/ray_bootstrap_config.yaml").expanduser().write_text("provider: {type: local}")
        ray.init(num_cpus=workers, num_gpus=0, include_dashboard=False, _node_ip_address=HOST,
                 object_store_memory=1024 * MIB, _temp_dir=os.getcwd())  # fmt: skip
        self.submit, self.gather = ray.remote(task).remote, ray.get
        remote = {function: ray.remote(function).remote for function in (leaf, add)}
        self.call = lambda function, *args: remote[function](*args)

        def count(leaves: int) -> int:
            parts = () if leaves == 1 else (leaves // 2, leaves - leaves // 2)
            return sum(ray.get([remote_count.remote(part) for part in parts])) or 1

        remote_count = ray.remote(count)
        self.count = lambda leaves: ray.get(remote_count.remote(leaves))


def processes(*fields: str) -> list[dict[str, Any]]:
    return [p.info for p in psutil.process_iter(["pid", *fields]) if None not in p.info.values()]


def cpu_seconds() -> float:
    return float(sum(sum(p["cpu_times"][:4]) for p in processes("cpu_times")))


def submitter_rss(peer: Pool) -> int:
    return sum(
        p["memory_info"].rss
        for p in processes("cmdline", "memory_info")
        if p["pid"] == os.getpid() or any(m in " ".join(p["cmdline"]) for m in peer.daemons)
    )


def batch(peer: Pool, n: int, seconds: float = 0, payload: object = None) -> float:
    """Submit n calls one by one, check their results, and return the wall time."""
    start = time.perf_counter()
    values = peer.gather([peer.submit(i, seconds, payload) for i in range(n)])
    if values not in (None, list(range(1, n + 1))):
        raise RuntimeError(f"wrong results ({values.count(None)} of {n} missing)")
    return time.perf_counter() - start


def noop(peer: Pool, n: int) -> Result:
    return {"tasks_per_s": n / batch(peer, n)}


def shell(peer: Pool, n: int) -> Result:
    return {"tasks_per_s": n / peer.shell(n)}


def latency(peer: Pool, n: int) -> Result:
    cuts = statistics.quantiles([batch(peer, 1) for _ in range(n)], n=100, method="inclusive")
    return {"p50_ms": cuts[49] * 1e3, "p99_ms": cuts[98] * 1e3}


def shared_arg(peer: Pool, n: int) -> Result:
    payload = {"weights": {i: i / 7 for i in range(1000)}, "blob": os.urandom(4_000_000)}
    peak = submitter_rss(peer)

    def watch() -> None:
        nonlocal peak
        while (peak := max(peak, submitter_rss(peer))) < MEMORY_LIMIT:
            time.sleep(0.1)
        print("stopped: over the memory limit", file=sys.stderr, flush=True)
        os._exit(3)

    threading.Thread(target=watch, daemon=True).start()
    sent = psutil.net_io_counters().bytes_sent
    batch(peer, n, payload=payload)
    sent = psutil.net_io_counters().bytes_sent - sent
    return {"loopback_mib": sent / MIB, "peak_mib": peak / MIB}


def short(peer: Pool, n: int) -> Result:
    return {"utilisation": n * 0.01 / 16 / batch(peer, n, 0.01)}


def chain(peer: Pool, n: int) -> Result:
    start, handle = time.perf_counter(), 0
    for _ in range(n):
        handle = peer.submit(handle, 0, None)
    if peer.gather([handle]) not in (None, [n]):
        raise RuntimeError("wrong result")
    return {"ms_per_link": (time.perf_counter() - start) / n * 1e3}


def nested(peer: Pool, n: int) -> Result:
    start = time.perf_counter()
    if peer.count(n) != n:
        raise RuntimeError("wrong result")
    return {"tasks_per_s": (2 * n - 1) / (time.perf_counter() - start)}


def backlog(peer: Pool, n: int) -> Result:
    before = submitter_rss(peer)
    handles = [peer.submit(i, 3600, None) for i in range(n)]  # the first two hold both workers
    peer.flush()
    previous, rss = 0, submitter_rss(peer)
    while abs(rss - previous) > MIB / 4:  # until the scheduler has taken everything in
        time.sleep(2)
        previous, rss = rss, submitter_rss(peer)
    return {"bytes_per_task": (rss - before) / len(handles), "rss_mib": rss / MIB}


def submitter_traffic(peer: Pool) -> int:
    """Bytes in and out of the TCP connections that the submitting side has open."""
    marked = (
        p for p in processes("cmdline") if any(m in " ".join(p["cmdline"]) for m in peer.daemons)
    )
    ours = {os.getpid(), *(p["pid"] for p in marked)}
    lines = subprocess.check_output(["ss", "-HOtinp"], text=True).splitlines()
    lines = [line for line in lines if ours & set(map(int, re.findall(r"pid=(\d+)", line)))]
    return sum(map(int, re.findall(r"bytes_(?:sent|received):(\d+)", "\n".join(lines))))


def disk_use(folder: str) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                total += os.lstat(os.path.join(parent, name)).st_blocks * 512
    return total


def reduction(peer: Pool, n: int) -> Result:
    """Add up n arrays of 5 MB in a binary tree, keeping no handle but the root's."""

    def tree(low: int, high: int) -> Any:
        if high - low == 1:
            return peer.call(leaf, low)
        return peer.call(add, tree(low, (low + high) // 2), tree((low + high) // 2, high))

    peer.gather([tree(0, 4)])  # the workers import NumPy
    peak = before = disk_use(peer.folder)

    def watch() -> None:
        nonlocal peak
        while True:
            peak = max(peak, disk_use(peer.folder))
            time.sleep(0.05)

    threading.Thread(target=watch, daemon=True).start()
    traffic, start = submitter_traffic(peer), time.perf_counter()
    (total,) = peer.gather([tree(0, n)])
    seconds = time.perf_counter() - start
    if set(total.tolist()) != {n * (n - 1) // 2}:
        raise RuntimeError("wrong result")
    return {
        "seconds": seconds,
        "submitter_mib": (submitter_traffic(peer) - traffic) / MIB,
        "disk_mib": (peak - before) / MIB,
        "disk_share": (peak - before) / ((2 * n - 1) * PART),
    }


def cold(peer: Pool, n: int) -> Result:
    batch(peer, n)
    ticks = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19])
    return {"cold_s": time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")}


PEERS: dict[str, type[Pool]] = {
    "pool": Pool, "parsl": Parsl, "dask": Dask, "dispy": Dispy, "hyperqueue": HyperQueue,
    "hyperqueue-shell": HyperQueueShell, "taskvine": TaskVine, "ray": Ray, "xargs": Xargs,
    "pilotage": Pilotage, "pilotage-unshared": PilotageUnshared,
}  # fmt: skip
WORKS: dict[str, tuple[Callable[[Pool, int], Result], int]] = {
    "noop": (noop, 20_000), "latency": (latency, 300), "shared-arg": (shared_arg, 1000),
    "short": (short, 4000), "chain": (chain, 500), "backlog": (backlog, 100_000),
    "cold": (cold, 1), "shell": (shell, 2000), "reduction": (reduction, 256),
    "nested": (nested, 32),
}  # fmt: skip


def measure(peer: Pool, works: list[tuple[str, int]]) -> Iterator[Result]:
    workers = 16 if works[0][0] == "short" else 2
    peer.start(workers)
    warm = isinstance(peer, Xargs)
    for work, n in works:
        if work != "cold" and not warm:  # warm up until every worker takes tasks
            batch(peer, workers)
            for _ in range(peer.warm_ups):
                if batch(peer, workers, 0.5) < 0.99:
                    break
            warm = True
        cpu, start = (0.0 if work == "cold" else cpu_seconds()), time.perf_counter()
        result = WORKS[work][0](peer, n)
        yield {**result, "wall_s": time.perf_counter() - start, "cpu_s": cpu_seconds() - cpu}


def isolate(*arguments: str) -> int:
    """Run Python with these arguments in new namespaces; their end is what stops the peer."""
    user = ["--map-root-user"] if os.geteuid() else []
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        env = os.environ | {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "HOME": scratch, "TMPDIR": scratch, "CATALOG_HOST": HOST,
            "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }  # fmt: skip
        return subprocess.call(
            ["setpriv", "--pdeathsig", "KILL", "unshare", *user, "--net", "--pid", "--kill-child",
             "--mount-proc", "sh", "-c", 'ip link set lo up && "$@"; exit $?', "sh",
             sys.executable, *arguments], env=env,
        )  # fmt: skip


def workload(text: str) -> tuple[str, int]:
    name, _, tasks = text.partition(":")
    if name not in WORKS:
        raise argparse.ArgumentTypeError(f"choose from {', '.join(WORKS)}")
    return name, int(tasks or WORKS[name][1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", required=True, choices=PEERS)
    parser.add_argument("--work", required=True, nargs="+", type=workload, metavar="NAME[:TASKS]")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    names = [name for name, _ in args.work]
    if "chain" in names and not PEERS[args.peer].chains:
        parser.error(f"the {args.peer} adapter has no dependencies")
    if "shell" in names and not hasattr(PEERS[args.peer], "shell"):
        parser.error(f"the {args.peer} adapter runs no shell")
    if "nested" in names and args.peer.split("-")[0] not in ("pilotage", "ray"):
        parser.error(f"the {args.peer} adapter runs no nested calls")
    if "reduction" in names and args.peer.split("-")[0] not in ("pilotage", "dask", "ray"):
        parser.error(f"the {args.peer} adapter runs no reduction")
    if args.peer == "xargs" and set(names) != {"shell"}:
        parser.error("xargs runs only the shell workload")
    if "cold" in names[1:] or (len(names) > 1 and {"short", "shared-arg", "backlog"} & {*names}):
        parser.error("cold must come first; short, shared-arg and backlog need their own start")
    if not args.isolated:
        sys.exit(isolate(__file__, "--isolated", *sys.argv[1:]))
    out = os.dup(1)
    os.dup2(2, 1)  # peers log to stdout
    for (work, n), result in zip(args.work, measure(PEERS[args.peer](), args.work), strict=True):
        figures = {k: round(v, 4) for k, v in result.items()}
        line = json.dumps({"peer": args.peer, "work": work, "tasks": n, **figures})
        os.write(out, f"{line}\n".encode())
    os._exit(0)  # an orderly exit would wait for the backlog


if __name__ == "__main__":
    main()
