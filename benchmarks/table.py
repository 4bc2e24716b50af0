"""Measurements as Markdown: the ratios against the targets, and each peer's figures."""

import operator
import statistics
from collections.abc import Callable, Iterator
from typing import Any

from benchmarks.plan import MODULES

Record = dict[str, Any]
Row = tuple[str, str, float, str, float]  # Workload, figure, its value, a comparison, the target.

COLUMNS = {
    "noop, calls/s": ("noop", "tasks_per_s"),
    "shell, jobs/s": ("shell", "tasks_per_s"),
    "latency, ms": ("latency", "p50_ms"),
    "chain, ms a link": ("chain", "ms_per_link"),
    "short, use": ("short", "utilisation"),
    "cold, s": ("cold", "cold_s"),
}
_SHAPES = {
    "input_globs": "items with a glob in `inputs`",
    "output_globs": "items with a glob in `outputs`",
    "steps": "steps over one sheet",
}
_COMPARISONS = {"≥": operator.ge, ">": operator.gt, "≤": operator.le, "<": operator.lt}
_COPY_MIB = 4_012_000 / 2**20
_OWN = "times", "memories", "names", "functions", "outputs", "globs"
_FLAT = 4  # KiB a job: a thousandth of the argument, and room for the job's future.
_NOISE = 1.1  # Which scheduling pass a request meets moves a time by about this much.
_NAN = float("nan")


class Medians:
    """What was not measured is NaN, and so is all that is computed from it."""

    def __init__(self, records: list[Record]) -> None:
        self.records = records
        self.peers = list(dict.fromkeys(record["peer"] for record in records))

    def __call__(self, work: str, name: str, peer: str = "pilotage", tasks: int = 0) -> float:
        values = [
            record[name]
            for record in self.records
            if (record["peer"], record["work"]) == (peer, work) and tasks in (0, record["tasks"])
        ]
        return statistics.median(values) if values else _NAN

    def column(self, work: str, name: str) -> dict[str, float]:
        values = {peer: self(work, name, peer) for peer in self.peers}
        return {peer: value for peer, value in values.items() if value == value}

    def best(
        self, work: str, name: str, choose: Callable[..., Any], without: str = ""
    ) -> tuple[str, float]:
        """The best networked peer."""
        rivals = [
            (p, v) for p, v in self.column(work, name).items() if p in MODULES.keys() - {without}
        ]
        return choose(rivals, key=operator.itemgetter(1), default=("no peer", _NAN))


def number(value: float) -> str:
    return "" if value != value else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _against_peers(of: Medians) -> Iterator[Row]:
    peer, best = of.best("noop", "tasks_per_s", max)
    rate = of("noop", "tasks_per_s")
    yield "noop", f"rate ÷ the fastest networked peer's ({peer})", rate / best, "≥", 10
    yield "noop", "rate ÷ `ProcessPoolExecutor`'s", rate / of("noop", "tasks_per_s", "pool"), ">", 1
    for peer, target in (("hyperqueue-shell", 2), ("xargs", 0.8)):
        ratio = of("shell", "tasks_per_s") / of("shell", "tasks_per_s", peer)
        yield "shell", f"rate ÷ that of {peer}", ratio, "≥", target
    ours, rays = (of("nested", "tasks_per_s", peer) for peer in ("pilotage", "ray"))
    yield "nested", f"rate ({number(ours)} calls/s) ÷ Ray's", ours / rays, ">", 1
    sync = of("sync", "sync_ms")
    for work, name, syncs in (("latency", "p50_ms", 2), ("chain", "ms_per_link", 1)):
        peer, best = of.best(work, name, min)
        figure = f"time less its syncs ({syncs} of {number(sync)} ms) ÷ the best peer's ({peer})"
        yield work, figure, (of(work, name) - syncs * sync) / best, "≤", 1
    peer, best = of.best("short", "utilisation", max)
    yield "short", "use", of("short", "utilisation"), "≥", 0.9
    use = of("short", "utilisation")
    yield "short", f"use ÷ the best networked peer's ({peer})", use / best, ">", 1
    yield "short", "use ÷ `ProcessPoolExecutor`'s", use / of("short", "utilisation", "pool"), ">", 1
    peer, best = of.best("cold", "cold_s", min, without="taskvine")
    cold = of("cold", "cold_s")
    yield "cold", f"time ÷ the best peer's but TaskVine's ({peer})", cold / best, "<", 1
    yield "cold", "time ÷ TaskVine's", cold / of("cold", "cold_s", "taskvine"), "≤", 2


def _data(of: Medians) -> Iterator[Row]:
    work, unshared = "shared-arg", "pilotage-unshared"
    for label, peer, tasks in (("shared", "pilotage", 300), ("unshared", unshared, 1000)):
        copies = of(work, "loopback_mib", peer, tasks) / _COPY_MIB
        yield work, f"copies on the wire, {tasks:,} jobs, {label} files", copies, "<", 3
    growth = of(work, "peak_mib", unshared, 1000) - of(work, "peak_mib", unshared, 100)
    yield work, "peak memory, KiB more a job from 100 to 1,000", growth * 1024 / 900, "≤", _FLAT
    ours, rays = of(work, "peak_mib"), of(work, "peak_mib", "ray")
    yield work, f"peak memory ({number(ours)} MiB) ÷ Ray's", ours / rays, "<", 0.2
    yield "crowd", "copies on the wire for each node", of("crowd", "copies_per_node"), "<", 3
    yield "crowd", "workers lost, and jobs repeated", of("crowd", "lost"), "≤", 0
    yield "crowd", "slowest heartbeat echo, s", of("crowd", "slowest_echo_s"), "<", 10
    figure = f"peak memory ({number(of('crowd', 'peak_mib'))} MiB), KiB more a job after 1,000"
    yield "crowd", figure, of("crowd", "kib_per_job"), "≤", _FLAT
    times = " and ".join(number(of("large", name)) for name in ("argument_s", "result_s"))
    figure = f"copies in the script of a 3 GB argument and result ({times} s)"
    yield "large", figure, of("large", "script_copies"), "<", 1.5


def _reduction(of: Medians) -> Iterator[Row]:
    def figures(peer: str) -> str:
        seconds, wire, disk = (
            number(of("reduction", name, peer)) or "?"
            for name in ("seconds", "submitter_mib", "disk_mib")
        )
        return f"{seconds} s, {wire} MiB through the submitter, {disk} MiB of disk"

    peers = f"Dask: {figures('dask')}; Ray: {figures('ray')}"
    for peer, label in (
        ("pilotage", f"shared files ({figures('pilotage')}; {peers})"),
        ("pilotage-unshared", f"unshared files ({figures('pilotage-unshared')})"),
    ):
        yield (
            "reduction",
            f"peak disk ÷ all results, {label}",
            of("reduction", "disk_share", peer),
            "<",
            0.25,
        )


def _alone(of: Medians) -> Iterator[Row]:
    script, held, future = (of("backlog", f"{p}_bytes") for p in ("script", "dispatcher", "future"))
    figure = (
        f"bytes a job, beyond a standard `Future`'s {number(future)} "
        f"(the script takes {number(script)} with its future)"
    )
    yield "backlog", figure, held + max(0, script - future), "<", 500
    yield "backlog", "`status`, s", of("backlog", "status_s"), "≤", 1
    yield "backlog", "`status` without a dispatcher, s", of("backlog", "idle_status_s"), "≤", 1
    yield "backlog", "`resubmit` after `kill -9`, s", of("backlog", "resume_s"), "≤", 10
    few, many = of("swarm", "few_per_s"), of("swarm", "many_per_s")
    yield "swarm", f"rate on 10,000 workers ({number(many)}/s) ÷ on 10", many / few, "≥", 0.5
    yield "swarm", "false expiries", of("swarm", "expired"), "≤", 0
    for name, label in (
        *(("jobs", "jobs"), ("chain", "dependencies"), ("fan_in", "fan-in")),
        *((name, f"jobs with {name} of their own") for name in _OWN),
        ("directory", "jobs that read one directory, and its files"),
    ):
        yield "growth", f"time of ten times the {label} ÷ time", of("growth", name), "≤", 12
    for name, label in _SHAPES.items():
        yield "growth", f"time of ten times the {label} ÷ time", of("shapes", name), "≤", 12
    yield "growth", "time of failing calls ÷ of good ones", of("growth", "failing"), "<", 10
    yield "growth", "time with `max_workers=1` ÷ without", of("growth", "capped"), "<", 4
    yield "mixed", "core use while work remains", of("mixed", "use"), "≥", 0.95
    yield "walltime", "share of core time cut off", of("walltime", "lost"), "<", 0.02
    yield "polls", "scheduler calls a minute", of("polls", "calls_per_minute"), "≤", 2


def _busy(of: Medians) -> Iterator[Row]:
    for workload in ("short", "wide", "mixed"):
        work = f"busy-{workload}"
        ours, fixed, each = (of(work, "finish_s", way) for way in ("ranged", "fixed", "sbatch"))
        figure = (
            f"time ({number(ours)} s) ÷ the better of a fixed site's ({number(fixed)} s) "
            f"and one `sbatch` a job ({number(each)} s)"
        )
        yield work, figure, ours / min(fixed, each), "≤", _NOISE
        figure = (
            f"share of the bill that is used (a fixed site: {number(of(work, 'use', 'fixed'))})"
        )
        yield work, figure, of(work, "use", "ranged"), "≥", 0.85


def _pipelines(of: Medians) -> Iterator[Row]:
    def row(work: str, figure: str, ours: str, theirs: str, sign: str, target: float) -> Row:
        top, bottom = of(work, ours), of(work, theirs)
        return work, figure.format(number(top), number(bottom)), top / bottom, sign, target

    runs = {
        "first_s": "first run",
        "nothing_s": "rerun with nothing to do",
        "one_s": "rerun with one changed input",
    }
    rates = "first run's rate ({}/s) ÷ ninja's ({}/s)"
    yield row("pipeline", rates, "full_per_s", "ninja_per_s", "≥", 0.7)
    for name in ("nothing_s", "one_s"):
        figure = runs[name] + " ({} s) ÷ make's ({} s)"
        yield row("pipeline", figure, f"full_{name}", f"make_{name}", "≤", 4)
    yield "pipeline", "bytes of memory a job", of("pipeline", "job_bytes"), "<", 1000
    for name, label in runs.items():
        figure = label + " ({} s) ÷ that of a tenth of the items ({} s)"
        yield row("pipeline", figure, f"full_{name}", f"tenth_{name}", "≤", 12)
    for name, label in runs.items():
        figure = label + " ({} s) ÷ Snakemake's ({} s)"
        yield row("snakemake", figure, f"ours_{name}", f"theirs_{name}", "<", 1)


def _markdown(head: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows])


def render(records: list[Record]) -> str:
    of, rows = Medians(records), []
    parts = _against_peers, _data, _reduction, _alone, _busy, _pipelines
    for work, figure, value, sign, target in (row for part in parts for row in part(of)):
        met = "met" if _COMPARISONS[sign](value, target) else "**missed**"
        verdict = met if value == value else "not run"
        rows.append([work, figure, number(value), f"{sign} {target}", verdict])
    peers = [
        [peer, *(number(of(*column, peer)) for column in COLUMNS.values())]
        if peer in of.peers
        else [peer, "not run", *[""] * (len(COLUMNS) - 1)]
        for peer in ("pilotage", *MODULES, "pool", "xargs")
    ]
    targets = _markdown(["Workload", "Figure", "Measured", "Target", ""], rows)
    return f"{targets}\n\n{_markdown(['Peer', *COLUMNS], peers)}"
