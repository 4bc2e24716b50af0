"""A real NFS server and clients, each with a kernel of its own."""

import os
import shutil
import subprocess
import tempfile
import textwrap
import uuid
from pathlib import Path

import pytest

from tests.support.runner import Runner
from tests.support.unprivileged import CHECKOUT, interpreter

TESTBED = CHECKOUT / "tests/testbed/nfs-hosts"
VERSIONS = [pytest.param({"version": version}, id=f"v{version}") for version in ("3", "4.2")]
# Not `nobody`, whom the server makes of root.
USER = "daemon"
_AS_USER = ["setpriv", f"--reuid={USER}", f"--regid={USER}", "--clear-groups"]
_PROGRAMS = ("linux.uml", "rpc.nfsd", "modprobe", "ip", "setpriv")


class Hosts:
    """The test bed. The server squashes root, as sites do."""

    def __init__(self):
        self.directory = Path(tempfile.mkdtemp(prefix="pilotage-nfs-", dir="/tmp"))
        self.settings = None
        self.clients = []

    def up(self, settings):
        self.down()
        options = {"version": "4.2", "clients": 3, "export": "root_squash"} | settings
        count, version = options.pop("clients"), options.pop("version")
        slurm = options.pop("slurm", None)
        words = [f"{key}={value}" for key, value in options.items()]
        started = self.call("up", count, f"v{version}", f"python={interpreter()}", *words)
        if slurm and not started.returncode:
            started = self.call("slurm", slurm)
        if started.returncode:
            pytest.skip(f"the NFS hosts did not start: {started.stderr.strip()[-300:]}")
        self.settings, self.clients = settings, list("abc"[:count])

    def down(self):
        self.settings = None
        done = self.call("down")
        assert done.returncode == 0, done.stderr

    def command(self, verb, *arguments):
        return ["bash", str(TESTBED), verb, str(self.directory), *map(str, arguments)]

    def call(self, verb, *arguments):
        command = self.command(verb, *arguments)
        return subprocess.run(command, cwd="/", input="", capture_output=True, text=True)


class NfsRunner(Runner):
    """Commands run as an ordinary user, on the `host=` a (the default), b, c or server.

    `folder` exists only on those hosts, so use `write`, `read` and `shell` to reach it. The server
    sees it with no cache in between. Ending a process from `popen` hangs up on its command.
    """

    def __init__(self, hosts):
        super().__init__(f"/shared/{uuid.uuid4().hex[:8]}", interpreter())
        self.hosts = hosts
        self.environment["PATH"] = f"{self.interpreter.parent}:/usr/bin:/bin"
        self.admin("install", "-d", "-o", USER, "-g", USER, self.folder, host="server")

    def popen(self, *command, host="a", **options):
        return super().popen(*command, host=host, **{"cwd": "/"} | options)

    def shell(self, script, host="a", **options):
        """Run bash, which must succeed, and return what it prints."""
        return self.run("bash", "-ec", script, host=host, check=True, **options).stdout

    def write(self, name, text, host="a"):
        path = self.folder / name
        save = 'mkdir -p "${0%/*}"; cat > "$0"'
        self.run("sh", "-ec", save, path, host=host, input=textwrap.dedent(text), check=True)
        return path

    def read(self, name, host="server"):
        return self.run("cat", name, host=host, check=True).stdout

    def logs(self):
        found = "find . -name '*.log' -type f -exec tail -v -c 2000 {} +"
        return self.run("sh", "-c", found, host="server").stdout

    def admin(self, *command, host="a"):
        """Run a command as root, and return what it prints."""
        done = self.hosts.call("run", host, "--", *command)
        assert done.returncode == 0, f"{command}: {done.stderr}"
        return done.stdout

    def fault(self, verb, host):
        """One of the test bed's verbs, such as ("cut", "b"). The next test gets new hosts."""
        self.hosts.settings = None
        done = self.hosts.call(verb, host)
        assert done.returncode == 0, done.stderr

    def calls(self, host):
        """The host's NFS calls since it booted, by kind."""
        lines = self.hosts.call("ops", host).stdout.splitlines()
        return {kind: int(count) for kind, count in map(str.split, lines)}

    def kill_all(self, host):
        """Kill every process of the user on one of the test bed's hosts."""
        self.hosts.call("run", host, "--", *_AS_USER, "sh", "-c", "kill -KILL -1")

    def close(self):
        super().close()
        if self.hosts.settings is not None:
            for host in self.hosts.clients:
                self.kill_all(host)

    def _wrap(self, command, host, variables):
        settings = {"HOME": self.folder, "USER": USER} | variables
        inner = ["env", "-C", self.folder, *(f"{k}={v}" for k, v in settings.items()), *command]
        return self.hosts.command("run", host, "--", *_AS_USER, *inner)


@pytest.fixture(scope="module")
def nfs_hosts():
    """Booting is slow, so a module's tests keep the hosts while they ask for the same settings."""
    if os.geteuid() != 0:
        pytest.skip("the NFS hosts need root")
    path = f"{os.environ['PATH']}:/usr/sbin:/sbin"
    if missing := [program for program in _PROGRAMS if not shutil.which(program, path=path)]:
        pytest.skip(f"the NFS hosts need {', '.join(missing)}")
    hosts = Hosts()
    yield hosts
    hosts.down()
    shutil.rmtree(hosts.directory)


@pytest.fixture
def nfs(request, nfs_hosts):
    """A new folder on NFS 4.2 with three clients, mounted with the kernel's default options.

    `@pytest.mark.nfs(version="3", clients=1, options="nocto", slurm="a", memory=1024)` says
    otherwise, and so does `parametrize("nfs", VERSIONS, indirect=True)`.
    """
    settings = {}
    for marker in reversed(list(request.node.iter_markers("nfs"))):
        settings |= marker.kwargs
    settings |= getattr(request, "param", {})
    if nfs_hosts.settings != settings:
        nfs_hosts.up(settings)
    runner = NfsRunner(nfs_hosts)
    yield runner
    runner.close()
