"""Run the benchmarks, and print their table."""

import argparse
import compileall
import functools
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import plot, table
from benchmarks.plan import GROUPS, MODULES, SLEEPING

ROOT = Path(__file__).resolve().parent.parent
_HAS = "import importlib.util as u, sys; sys.exit(not u.find_spec(sys.argv[1]))"


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


@functools.cache
def python_with(module: str, environments: str) -> str | None:
    for folder in filter(None, environments.split(os.pathsep)):
        python = os.path.abspath(os.path.join(folder, "bin/python"))
        if shutil.which(python) and subprocess.call([python, "-c", _HAS, module]) == 0:
            return python
    return None


class Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.failed = False
        self._lock = threading.Lock()
        saved: Path = options.results
        self.records: list[table.Record] = json.loads(saved.read_text()) if saved.exists() else []

    def run(self, group: str, rounds: int) -> None:
        """Peers take turns within each round, so that a busy spell slows them all."""
        with self._lock:
            self.records = [record for record in self.records if record["group"] != group]
        began = time.monotonic()
        for start in GROUPS[group].starts * rounds:
            if command := self._command(*start.split()):
                self._measure(group, start, command)
        say(f"{group} took {time.monotonic() - began:.0f} s")

    def _command(self, peer: str, *works: str) -> list[str] | None:
        if peer in ("solo", "busy"):
            on_slurm = peer == "busy" or works[0] in SLEEPING
            if on_slurm and (os.geteuid() or not shutil.which("sbatch")):
                say(f"{works[0]}: not run. It needs root, and SLURM's programs.")
                return None
            return [sys.executable, "-m", f"benchmarks.{peer}", *works]
        module = MODULES.get(peer)
        python = python_with(module, self.options.peers) if module else sys.executable
        if python is None:
            say(f"{peer}: not run. No environment in --peers has `{module}`.")
            return None
        return [python, str(ROOT / "benchmarks/compare.py"), "--peer", peer, "--work", *works]

    def _measure(self, group: str, start: str, command: list[str]) -> None:
        environment = os.environ | {"TMPDIR": os.path.abspath(self.options.scratch)}
        # Or a peer that was installed without bytecode would compile itself at every start.
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, cwd=ROOT, env=environment, text=True, **pipes) as process:
            try:
                out, errors = process.communicate(timeout=60 + 4 * GROUPS[group].seconds)
            except subprocess.TimeoutExpired:
                process.send_signal(signal.SIGINT)  # It takes its namespaces or cluster down.
                out, errors = process.communicate()
                errors += "\nIt took too long."
        with self._lock:
            for line in out.splitlines():
                say(line)
                self.records.append({"group": group, **json.loads(line)})
            self.options.results.write_text(json.dumps(self.records, indent=1) + "\n")
        if process.returncode:
            self.failed = True
            say("\n    ".join([f"{start}: failed", *errors.splitlines()[-12:]]))


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("groups", nargs="*", help=f"default: all of {', '.join(GROUPS)}")
    add("--repeat", type=int, default=3, help="rounds to take the median of; 0 only prints")
    add(
        "--peers",
        default=os.environ.get("PILOTAGE_PEERS", ""),
        metavar="ENV:ENV",
        help="the Python environments that hold the peers (default: $PILOTAGE_PEERS)",
    )
    add(
        "--results",
        type=Path,
        default=ROOT / "benchmarks/results.json",
        help="where measurements are kept; a group that runs replaces its earlier ones",
    )
    add("--plot", type=Path, default=ROOT / "docs/performance.svg")
    add("--scratch", default="/var/tmp", help="a short path on a real disk, for the runs")
    options = parser.parse_args()
    if unknown := [group for group in options.groups if group not in GROUPS]:
        parser.error(f"there is no group {unknown[0]!r}. Choose from {', '.join(GROUPS)}.")
    return options


def main() -> int:
    options = parse()
    bench = Bench(options)
    chosen = (options.groups or GROUPS) if options.repeat > 0 else ()
    rounds = {group: 1 if GROUPS[group].once else options.repeat for group in chosen}
    for group, count in rounds.items():
        say(f"{group}: about {count * GROUPS[group].seconds} s")
    compileall.compile_dir(ROOT / "pilotage", quiet=1)  # As an installed package is.
    for group in rounds:
        if group not in SLEEPING:
            bench.run(group, rounds[group])
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda group: bench.run(group, 1), rounds.keys() & SLEEPING))
    print(table.render(bench.records))
    if picture := plot.draw(bench.records):
        options.plot.write_text(picture)
    return int(bench.failed)


if __name__ == "__main__":
    sys.exit(main())
