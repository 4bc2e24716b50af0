"""Three steps of `cp` over many files, in Pilotage and in the build tools that people know."""

import contextlib
import os
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.compare import SHELL, Result
from benchmarks.scale import CLI, check, timed, wait_until

STEPS = (("in", "a"), ("a", "b"), ("b", "c"))
RUN = [*CLI, "run", "pipeline.toml", "--run", "run", "--site", "site.toml"]
_PIPELINE = """
[steps.{new}]
foreach = {items}
run = 'cp "{old}/$name" "{new}/$name"'
inputs = ["{old}/$name"]
outputs = ["{new}/$name"]
"""
_MAKEFILE = """
all: $(patsubst in/%,c/%,$(wildcard in/*))
.SECONDARY:
"""
_SNAKEFILE = """
import os

rule all:
    input: [f"c/{name}" for name in os.listdir("in")]
"""
_RULE = """
rule {new}:
    input: "{old}/{{name}}"
    output: "{new}/{{name}}"
    shell: "cp {{input}} {{output}}"
"""


@contextlib.contextmanager
def project(name: str, files: int) -> Iterator[None]:
    """Work in a new folder, which has the inputs and every tool's description of the work."""
    os.mkdir(name)
    with contextlib.chdir(name):
        for folder in ("in", *(new for _, new in STEPS)):
            os.mkdir(folder)
        for number in range(files):
            Path(f"in/{number}").write_text(f"{number}\n")
        items = {"in": '"in/*"', "a": '{step = "a"}', "b": '{step = "b"}'}
        steps = [{"old": old, "new": new, "items": items[old]} for old, new in STEPS]
        builds = (f"build {new}/{n}: cp {old}/{n}\n" for n in range(files) for old, new in STEPS)
        texts = {
            "site.toml": "[allocation]\ncores = 2\n",
            "pipeline.toml": "".join(map(_PIPELINE.format_map, steps)),
            "Makefile": _MAKEFILE
            + "".join(f"{new}/%: {old}/%\n\tcp $< $@\n" for old, new in STEPS),
            "Snakefile": _SNAKEFILE + "".join(map(_RULE.format_map, steps)),
            "build.ninja": f"rule cp\n  command = exec {' '.join(SHELL[:-1])} 'cp $in $out'\n"
            + "".join(builds),
        }
        for path, text in texts.items():
            Path(path).write_text(text)
        yield


def call(command: list[str]) -> float:
    """The command's time. What it leaves running ends before the next one is timed."""
    before = set(psutil.pids())
    seconds = timed(subprocess.check_output, command)
    wait_until(lambda: not [each for each in _living() if each.pid not in before])
    return seconds


def _living() -> list[psutil.Process]:
    found = psutil.process_iter(["status", "memory_info"])
    return [each for each in found if each.info["status"] != psutil.STATUS_ZOMBIE]


@contextlib.contextmanager
def peak_memory(figures: Result) -> Iterator[None]:
    """Keep in `figures` the most bytes that all processes but this one held at once."""
    over = threading.Event()

    def watch() -> None:
        while not over.wait(0.2):
            others = [each.info["memory_info"] for each in _living() if each.pid != os.getpid()]
            held = sum(memory.rss for memory in others if memory)
            figures["peak"] = max(figures.get("peak", 0), held)

    threading.Thread(target=watch, daemon=True).start()
    yield
    over.set()


def _times(files: int) -> list[int]:
    return [os.stat(f"{new}/{n}").st_mtime_ns for n in range(files) for _, new in STEPS]


def first_run(command: list[str], files: int) -> Result:
    seconds = call(command)
    check(all(Path(f"c/{n}").read_text() == f"{n}\n" for n in range(files)))
    return {"first_s": seconds, "per_s": len(STEPS) * files / seconds}


def reruns(command: list[str], files: int) -> Result:
    rounds = [_rerun_twice(command, files) for _ in range(3)]
    return {name: statistics.median(each[name] for each in rounds) for name in rounds[0]}


def _rerun_twice(command: list[str], files: int) -> Result:
    """With nothing to do, and with one changed input. Each must do just what is needed."""
    before = _times(files)
    nothing = call(command)
    check(_times(files) == before)
    text = f"{time.time()}\n"
    Path("in/0").write_text(text)
    one = call(command)
    check(Path("c/0").read_text() == text and _times(files)[len(STEPS) :] == before[len(STEPS) :])
    return {"nothing_s": nothing, "one_s": one}


def pipeline(files: int) -> Result:
    """Pilotage at full size and at a tenth, and make and ninja at full size."""
    found: dict[str, Result] = {"tenth": {}, "full": {}}
    for size, count in (("tenth", files // 10), ("full", files)):
        with project(size, count):
            with peak_memory(found[size]):
                found[size] |= first_run(RUN, count) | reruns(RUN, count)
            if size == "full":  # Make keeps no records, so it can carry on from these files.
                found["make"] = reruns(["make", "-rs", "-j2"], count)
    with project("ninja", files):
        found["ninja"] = first_run(["ninja", "-j2"], files)
    more_jobs = len(STEPS) * (files - files // 10)
    return {
        "job_bytes": (found["full"]["peak"] - found["tenth"]["peak"]) / more_jobs,
        **{f"{who}_{name}": value for who in found for name, value in found[who].items()},
    }


def snakemake(files: int) -> Result:
    figures = {}
    theirs = [sys.executable, "-m", "snakemake", "--cores", "2", "--quiet", "all"]
    for who, command in (("ours", RUN), ("theirs", theirs)):
        with project(who, files):
            found = first_run(command, files) | reruns(command, files)
        figures |= {f"{who}_{name}": value for name, value in found.items()}
    return figures
