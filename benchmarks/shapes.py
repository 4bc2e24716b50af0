"""Whether a pipeline's cost follows its work, for the shapes that tempt a planner to rescan."""

import contextlib
import os
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks.compare import Result
from benchmarks.pipelines import RUN, call


def _step(name: str, items: str, run: str, key: str, pattern: str) -> str:
    return f"[steps.{name}]\nforeach = {items}\nrun = '{run}'\n{key} = ['{pattern}']\n"


def input_globs(n: int) -> str:
    os.mkdir("data")
    for i in range(1, n + 1):
        Path(f"data/s{i}_R1.fq").touch()
    return _step("a", f"{{range = [1, {n}]}}", "true", "inputs", "*/s${item}_*.fq")


def output_globs(n: int) -> str:
    return _step("a", f"{{range = [1, {n}]}}", ": > out/s$item.bam", "outputs", "out/s$item.*")


def steps(n: int) -> str:
    """Each step has the ten rows of one sheet, and reads what the one before wrote."""
    Path("samples.csv").write_text("sample\n" + "".join(f"s{i}\n" for i in range(10)))
    return "".join(
        _step(
            f"s{i}", '{csv = "samples.csv"}', f": > out/$sample.{i}", "outputs", f"out/$sample.{i}"
        )
        + f'after = ["s{i - 1}"]\ninputs = ["out/$sample.{i - 1}"]\n' * bool(i)
        for i in range(n)
    )


def _ratio(shape: Callable[[int], str], n: int) -> float:
    """Every size gets a new run. The time at size one is the cost of starting, and is left out."""

    def seconds(size: int) -> float:
        with contextlib.chdir(tempfile.mkdtemp(dir=".")):
            os.mkdir("out")
            Path("site.toml").write_text("[allocation]\ncores = 2\n")
            Path("pipeline.toml").write_text(shape(size))
            return call(RUN)

    start = min(seconds(1), seconds(1))
    return (seconds(10 * n) - start) / (statistics.mean([seconds(n), seconds(n)]) - start)


def shapes(n: int) -> Result:
    sizes = {input_globs: n, output_globs: n, steps: n // 10}
    return {shape.__name__: _ratio(shape, size) for shape, size in sizes.items()}
