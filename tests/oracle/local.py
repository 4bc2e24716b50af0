"""Plays histories on this machine."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.oracle import history
from tests.oracle.host import Remote

_CHECKOUT = Path(__file__).parents[2]


class Machine:
    """Everything happens on one host."""

    site = '[allocation]\ncores = 2\n\n[network]\naddresses = ["127.0.0.1"]\n'
    patience = 60  # Seconds after which a command counts as hung.
    moment = 0.1  # Seconds in which a new run has usually met the jobs of the last.

    def __init__(self, host):
        self.files = self.login = host
        self.start, self.kill_all = host.start, host.kill_all

    def wait_for_all(self):
        return self.login.wait_for_all(self.patience)


@contextlib.contextmanager
def player(*, preload=True, mutation=None, keep=None):
    """Yields a function that plays a history, and returns its report if it shows a fault."""
    command = [sys.executable, "-m", "tests.oracle.host", *["--preload"] * preload]
    command += [mutation] * bool(mutation)
    if os.geteuid() == 0:  # Workers read all of /proc, which is quicker if it lists only ours.
        command = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", *command]
    environment = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}", "LC_ALL": "C.UTF-8"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    host = Remote(subprocess.Popen(command, cwd=_CHECKOUT, env=environment, **pipes))

    def play(chosen):
        # In memory, where the ledger's syncs cost nothing.
        root = tempfile.mkdtemp(prefix=f"{chosen.kind}-{chosen.seed}-", dir=keep or "/dev/shm")
        try:
            return history.play(chosen, Machine(host), root)
        finally:
            if not keep:
                shutil.rmtree(root)

    with contextlib.closing(host):
        yield play
