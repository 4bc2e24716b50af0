"""Plays histories on the NFS test bed, where every part of the work is on another host."""

import signal

from tests.oracle.host import Remote
from tests.support.unprivileged import interpreter


class Cluster:
    """Files are edited and checked on the server, commands run on a, and jobs on b and c."""

    site = "[allocation]\nmax = 0\n"
    patience = 120
    moment = 3

    def __init__(self, nfs):
        def host(name, *options):
            command = [interpreter(), "-m", "tests.oracle.host", *options]
            return Remote(nfs.popen(*command, host=name, stdin=-1, stderr=None, text=False))

        self.files = host("server")
        self.login, *self._nodes = (host(name, "--preload") for name in "abc")
        self._workers = []
        self._place = None  # Where and how the latest command was started.

    def start(self, command, folder, variables, log):
        """A worker that is added by hand needs a dispatcher, so that comes first."""
        if not self._workers:
            self._place = folder, variables, f"{log}-dispatch"
            self._pilotage("dispatch", "run", "--site", "site.toml")
            worker = ["pilotage", "worker", "run", "--cores", "1"]
            self._workers = [
                node.start(worker, folder, {}, f"{log}-worker-{number}")
                for number, node in enumerate(self._nodes)
            ]
        return self.login.start(command, folder, variables, log)

    def wait_for_all(self):
        if self._workers:
            self._pilotage("dispatch", "run", "--stop")
        return [*self._stop_workers(), *self.login.wait_for_all(self.patience)]

    def kill_all(self):
        """The workers get to say that they leave, or the next run would wait out their leases."""
        self.login.kill_all()
        assert not self._stop_workers()

    def _stop_workers(self):
        for node, worker in zip(self._nodes, self._workers, strict=False):
            node.send(worker, signal.SIGTERM)
        self._workers = []
        return [left for node in self._nodes for left in node.wait_for_all(self.patience)]

    def _pilotage(self, *arguments):
        pid = self.login.start(["pilotage", *arguments], *self._place)
        assert self.login.wait(pid, self.patience) == 0, self.files.read(
            *self._place[2].rsplit("/", 1)
        )
