"""A cluster with the script running on it: what the faults act on."""

import contextlib
import itertools
import json
import os
import time
from pathlib import Path

import psutil

from pilotage.rundir import holder
from pilotage.rundir.layout import Layout
from tests.support.executions import Executions
from tests.support.waiting import wait_until

LEASE = 9  # Seconds. The hold period is a third of it.
PATIENCE = 120  # For the next sign of progress.
_HERE = Path(__file__).parent
# With so long an `idle`, an allocation that is forgotten does not go away by itself.
_SITE = f"""
provider = "{{provider}}"
[worker]
lease = "{LEASE}s"
[allocation]
idle = "30m"
poll = "2s"
"""
# One site has ranges and the other has none, so that the faults meet both kinds.
_SLURM_SHAPES = {
    "narrow": 'nodes = 1\ncores = [1, 4]\nwalltime = ["10m", "2h"]\nmax = 2',
    "wide": "nodes = 2\ncores = 4\nmax = 1",
}


class Scene:
    hosts = ("submit",)

    def __init__(self, cluster, jobs, rounds, seed):
        self.cluster = cluster
        self.executions = Executions(cluster)
        self.answers = cluster.write("answers", "")
        self.layout = Layout(str(cluster.folder / "run"))
        self.shelves = [cluster.folder]  # Where jobs look for their gates.
        for name in ("script.py", "strangers.py"):
            cluster.write(name, (_HERE / name).read_text())
        self._plan = json.dumps({"jobs": jobs, "rounds": rounds, "seed": seed, **self.prepare()})
        self._numbers = itertools.count(1)
        self.script = None
        self.resubmits = []

    def start(self, *command, host="submit"):
        with open(self.cluster.folder / f"command-{next(self._numbers):03}.log", "w") as log:
            return self.cluster.popen(*command, host=host, stdout=log, stderr=log)

    def start_script(self, host="submit"):
        self.script = self.start(self.cluster.interpreter, "script.py", self._plan, host=host)

    def open(self, gate):
        for shelf in self.shelves:
            (shelf / gate).touch()

    def wait(self, condition, every=0.2):
        return wait_until(condition, PATIENCE, every=every, explain=self.cluster.logs)

    def holder(self):
        return holder.read(self.layout)

    def dispatcher(self):
        """The holder's process, if it is alive and serving."""
        now = self.holder()
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(now.pid)
            if now.port and not now.released and self.layout.root in process.cmdline():
                return process
        return None

    def running(self):
        """The executions that have lasted a while and still give signs of life."""
        now = time.monotonic()
        return [
            each
            for each in self.executions.all()
            if not each.ended and each.start + 1 < each.last > now - 1
        ]


class SlurmScene(Scene):
    hosts = ("submit", "login2")

    def prepare(self):
        for name, shape in _SLURM_SHAPES.items():
            site = _SITE.format(provider="slurm") + f'{shape}\n[slurm]\npartition = "low"\n'
            self.cluster.write(f"{name}.toml", site)
        return {"shelf": str(self.cluster.folder), "sites": ["narrow.toml", "wide.toml"]}

    def allocation_on(self, node):
        listed = self.cluster.admin("squeue", "-h", "-u", "nobody", "-tR", "-w", node, "-o%i")
        return next(iter(listed.split()), None)

    def allocations(self):
        return [each for each in self.cluster.squeue() if each.state != "COMPLETING"]


class HTCondorScene(Scene):
    _RUNNING, _LEAVING = 2, (3, 4)

    def prepare(self):
        # The nodes share no folder, but hard links give them one file of records.
        self.executions.path.chmod(0o666)
        program = (self.cluster.folder / "executions.py").read_text()
        program = program.replace(str(self.cluster.folder), "/var/shelf")
        for node in self.cluster.nodes:
            shelf = self.cluster.on_node(node, "/var/shelf")
            shelf.mkdir()
            shelf.chmod(0o755)
            os.link(self.executions.path, shelf / self.executions.path.name)
            (shelf / "executions.py").write_text(program)
            self.shelves.append(shelf)
        self.cluster.write("site.toml", _SITE.format(provider="htcondor") + "cores = 4\nmax = 2\n")
        return {"shelf": "/var/shelf", "sites": ["site.toml"]}

    def allocation_on(self, node):
        running = (ad for ad in self.cluster.queue() if ad["JobStatus"] == self._RUNNING)
        return next(
            (ad["ClusterId"] for ad in running if f"@{node}." in ad.get("RemoteHost", "")), None
        )

    def allocations(self):
        ads = self.cluster.queue()
        return [ad["ClusterId"] for ad in ads if ad["JobStatus"] not in self._LEAVING]
