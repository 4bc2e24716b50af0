"""A real HTCondor pool for one test. Its nodes see none of the submitter's files."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.unprivileged import AS_NOBODY, CHECKOUT, UnprivilegedRunner

TESTBED = CHECKOUT / "tests/testbed/htcondor-pool"
CACHE = Path(os.environ.get("HTCONDOR_POOL_CACHE", "/var/cache/htcondor-pool"))
_ON_SUBMIT_HOST = ["nsenter", "--net=/run/netns/testbed"]


class HTCondorPool(UnprivilegedRunner):
    """Commands run on the submit host as `nobody`, the SLURM cluster's user too."""

    def __init__(self):
        super().__init__()
        self.directory = self.root / "condor"
        self.admit(self)

    def up(self, nodes=2, share=()):
        """Every node sees the folders in `share`, read-only."""
        shared = {"HTCONDOR_POOL_SHARE": ":".join(map(str, share))}
        started = self._testbed("up", str(nodes), env=os.environ | shared)
        if started.returncode:
            pytest.skip(f"the HTCondor pool did not start: {started.stderr.strip()[-300:]}")
        self.nodes = [f"n{number + 1}" for number in range(nodes)]

    def admit(self, runner):
        """Let another runner's commands, such as the `slurm` fixture's, use this pool too."""
        runner.environment |= {
            "CONDOR_CONFIG": str(self.directory / "submit/condor_config"),
            "PATH": f"{runner.environment['PATH']}:{CACHE / 'bin'}",
            # Or the bindings, which are newer than the schedd, would need a token.
            "_CONDOR_SEC_FS_ENFORCE_CHANNEL_BINDING": "false",
        }

    def fault(self, verb, *host):
        """One of the testbed's verbs, such as ("cut", "n1") or ("stop-schedd")."""
        done = self._testbed(verb, *host)
        assert done.returncode == 0, done.stderr

    def configure(self, settings, host="submit"):
        """Replace a host's extra settings."""
        done = self._testbed("configure", host, input=settings)
        assert done.returncode == 0, done.stderr

    def on_node(self, node, path):
        """Where the test finds what the node calls `path`."""
        return self.directory / node / path.lstrip("/")

    def queue(self, *, ended=False):
        """The ads of the jobs in the queue, or else of those that have left it."""
        listed = self.run("condor_history" if ended else "condor_q", "-json", check=True)
        return json.loads(listed.stdout.strip() or "[]")

    def close(self):
        try:
            self.fault("down")
        finally:
            super().close()

    def _testbed(self, verb, *arguments, input="", env=None):
        command = ["bash", TESTBED, verb, self.directory, *arguments]
        return subprocess.run(
            command, cwd="/", input=input, env=env, capture_output=True, text=True
        )

    def _wrap(self, command, host, variables):
        return [*_ON_SUBMIT_HOST, *AS_NOBODY, *super()._wrap(command, host, variables)]


@pytest.fixture
def htcondor(request):
    """Two nodes, unless `@pytest.mark.htcondor(nodes=1, share=[folder])` says otherwise."""
    options = {}
    for marker in reversed(list(request.node.iter_markers("htcondor"))):
        options |= marker.kwargs
    options |= getattr(request, "param", {})
    if os.geteuid() != 0:
        pytest.skip("the HTCondor pool needs root")
    if not (CACHE / "ready").exists():
        pytest.skip("the HTCondor pool needs `tests/testbed/htcondor-pool provision`")
    pool = HTCondorPool()
    request.addfinalizer(pool.close)
    pool.up(**options)
    return pool
