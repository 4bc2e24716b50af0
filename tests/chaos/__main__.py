import argparse
import contextlib
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import pytest

from tests.chaos import storm
from tests.support.htcondor import HTCondorPool
from tests.support.slurm import SlurmCluster
from tests.support.unprivileged import STAGE

_CLUSTERS = {"slurm": (SlurmCluster, 4), "htcondor": (HTCondorPool, 2)}
_FEWEST_JOBS = 100


def main():
    parser = argparse.ArgumentParser(
        "python -m tests.chaos", description="Run jobs on a real cluster under a storm of faults."
    )
    parser.add_argument("--scheduler", choices=_CLUSTERS, default="slurm")
    parser.add_argument("--jobs", type=int, default=22_400)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if options.jobs < _FEWEST_JOBS:
        parser.error(f"--jobs must be at least {_FEWEST_JOBS}, so that every fault has some to hit")
    if os.geteuid() != 0:
        parser.error("starting the cluster needs root")
    try:
        report = _run(options)
    except pytest.skip.Exception as missing:
        sys.exit(str(missing))
    if report.stall:
        print(f"The storm could not go on:\n{report.stall}")
    print(f"\n{options.jobs:,} jobs in {report.executions:,} executions, seed {options.seed}")
    print(f"{report.injected.total()} faults injected:")
    for name, count in sorted(report.injected.items()):
        print(f"{count:6}  {name}")
    print()
    for (name, count), evidence in zip(
        report.findings.figures().items(), report.findings, strict=True
    ):
        print(f"{count:6}  {name}", *(f"        {each}" for each in evidence[:10]), sep="\n")
    if any(report.exits):
        print(f"The script and the resubmit commands exited with {report.exits}")
    sys.exit(not report.passed)


def _run(options):
    kind, nodes = _CLUSTERS[options.scheduler]
    began, report = time.monotonic(), None

    def say(text):
        print(f"{time.monotonic() - began:5.0f} s  {text}", flush=True)

    with tempfile.TemporaryDirectory(prefix="pilotage-stage-", dir="/tmp") as stage:
        os.environ[STAGE] = stage
        with contextlib.closing(kind()) as cluster:
            cluster.up(nodes)
            try:
                report = storm.run(cluster, options.scheduler, options.jobs, options.seed, say)
            finally:
                if not (report and report.passed):
                    kept = Path(tempfile.mkdtemp(prefix="pilotage-chaos-"))
                    with contextlib.suppress(shutil.Error):  # Files of a live run come and go.
                        shutil.copytree(cluster.folder, kept, dirs_exist_ok=True)
                    say(f"The run and its logs are kept in {kept}")
    say("The storm is over")
    return report


if __name__ == "__main__":
    main()
