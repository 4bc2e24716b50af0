"""A real SLURM cluster for one test."""

import os
import shutil
import subprocess
from typing import NamedTuple

import pytest

from tests.support.unprivileged import AS_NOBODY, CHECKOUT, UnprivilegedRunner
from tests.support.waiting import wait_until

TESTBED = CHECKOUT / "tests/testbed/slurm-cluster"
# Where `slurm-cluster provision` has put a newer SLURM, to use instead of this machine's.
CACHE = os.environ.get("TESTBED_SLURM_CACHE")
_PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "ip", "nft", "setpriv")
_ACCOUNTING = ("slurmdbd", "mariadbd", "mariadb", "mariadb-install-db")


class Queued(NamedTuple):
    id: str
    name: str
    state: str
    nodes: str
    reason: str


class SlurmCluster(UnprivilegedRunner):
    """Commands run as `nobody`, on the `host=` submit, login2, n1, n2 ..."""

    def __init__(self):
        super().__init__()
        self.directory = self.root / "slurm"
        if CACHE:
            self.environment["TESTBED_SLURM_CACHE"] = CACHE

    def up(self, nodes=2, accounting=False, **settings):
        options = [f"{key}={value}" for key, value in settings.items()]
        started = self._testbed("up", str(nodes), *["accounting"] * accounting, *options)
        if started.returncode:
            pytest.skip(f"the SLURM cluster did not start: {started.stderr.strip()[-300:]}")
        self.nodes = [f"n{number + 1}" for number in range(nodes)]

    def fault(self, verb, *host):
        """One of the testbed's verbs, such as ("cut", "n1") or ("pause-controller")."""
        done = self._testbed(verb, *host)
        assert done.returncode == 0, done.stderr

    def admin(self, *command, host="submit"):
        """Run a command as root, and return what it prints."""
        done = self._testbed("run", host, "--", *map(str, command))
        assert done.returncode == 0, f"{command}: {done.stderr}"
        return done.stdout

    def squeue(self, *, ended=False):
        """The user's allocations. Those of `occupy` belong to someone else."""
        states = ["--states=all"] if ended else []
        lines = self.admin("squeue", "-h", "-u", "nobody", "-o", "%i|%j|%T|%N|%r", *states)
        return [Queued(*line.split("|", 4)) for line in lines.splitlines()]

    def occupy(self, *nodes):
        """Fill nodes, by default all, with another user's job. `admin("scancel", id)` ends it."""
        nodes = nodes or self.nodes
        shape = ["--exclusive", f"--nodes={len(nodes)}", f"--nodelist={','.join(nodes)}"]
        job = self.admin("sbatch", "--parsable", *shape, "-o/dev/null", "--wrap=sleep 9999").strip()
        wait_until(lambda: "RUNNING" in self.admin("squeue", "-h", "-o%T", "-j", job), every=0.2)
        return job

    def close(self):
        try:
            self.fault("down")
        finally:
            super().close()

    def _testbed(self, verb, *arguments):
        command = ["bash", TESTBED, verb, self.directory, *arguments]
        return subprocess.run(
            command, cwd="/", stdin=subprocess.DEVNULL, capture_output=True, text=True
        )

    def _wrap(self, command, host, variables):
        # Every stage is an exec, so the process that `popen` returns is the command itself.
        inner = super()._wrap(command, "submit", variables)
        return ["bash", TESTBED, "run", self.directory, host, "--", *AS_NOBODY, *inner]


@pytest.fixture
def slurm(request):
    """Two nodes, unless `@pytest.mark.slurm(nodes=4, accounting=True, KillWait=1)` says more."""
    options = {}
    for marker in reversed(list(request.node.iter_markers("slurm"))):
        options |= marker.kwargs
    options |= getattr(request, "param", {})
    if os.geteuid() != 0:
        pytest.skip("the SLURM cluster needs root")
    path = f"{os.environ['PATH']}:/usr/sbin:/sbin"
    needed = _PROGRAMS + _ACCOUNTING * options.get("accounting", False)
    if missing := [program for program in needed if not shutil.which(program, path=path)]:
        pytest.skip(f"the SLURM cluster needs {', '.join(missing)}")
    cluster = SlurmCluster()
    request.addfinalizer(cluster.close)
    cluster.up(**options)
    return cluster
