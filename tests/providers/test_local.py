"""The local provider, and the script that starts every worker."""

import json
import os
import signal
import socket
import sys

import psutil
import pytest

from pilotage import providers, site
from pilotage.providers import Ended, Running
from tests.support import standin
from tests.support.waiting import wait_until

HERE = (socket.gethostname(),)


@pytest.fixture
def allocations(local):
    return local.folder / '-it\'s "a" 100% \\ $(touch pwned) run'


def start(allocations, worker=None, **plan):
    provider = providers.load(site.Site(worker=worker or site.Worker()), allocations)
    request = standin.request(allocations, **plan)
    return provider, request, provider.submit(request).handle


def report(request):
    return wait_until(lambda: standin.started(request))[HERE[0]]


def ending(provider, handle):
    wait_until(lambda: isinstance(provider.poll("run-", [handle])[handle], Ended))
    return provider.poll("run-", [handle])[handle]


def rewrite_record(request, **changes):
    path = request.folder / "process.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_successor_finds_and_cancels_a_worker(allocations):
    _, request, handle = start(allocations)
    worker = report(request)
    successor = providers.load(site.Site(), allocations)

    assert os.getsid(worker["pid"]) == worker["pid"]
    assert worker["python"] == sys.executable
    assert successor.poll("run-", []) == {handle: Running(HERE)}
    assert successor.poll("other-", []) == {}
    assert successor.cancel([handle]) is None
    ended = ending(successor, handle)
    assert (ended.reason, ended.dead) == ("cancelled", HERE)
    assert list(request.folder.glob("*.graceful"))
    assert not list(allocations.parent.rglob("pwned"))


def test_death_is_claimed_only_once_nothing_is_left(allocations):
    provider, request, handle = start(allocations, child=True)
    worker = report(request)

    os.kill(worker["pid"], signal.SIGKILL)
    assert ending(provider, handle).dead == ()
    os.kill(worker["child"], signal.SIGKILL)
    wait_until(lambda: ending(provider, handle).dead == HERE)


@pytest.mark.parametrize("change", [{"born": "1"}, {"host": "elsewhere"}, {"namespace": "other"}])
def test_a_pid_that_may_be_another_process_is_never_signalled(allocations, change):
    provider, request, handle = start(allocations)
    worker = psutil.Process(report(request)["pid"])
    worker.suspend()  # A cancellation would wake it.
    wait_until(lambda: worker.status() == psutil.STATUS_STOPPED)
    rewrite_record(request, **change)

    assert isinstance(
        provider.poll("run-", [handle])[handle], Ended if "born" in change else Running
    )
    provider.cancel([handle])

    assert worker.status() == psutil.STATUS_STOPPED
    assert ending(provider, handle).dead == ()


def test_init_prepares_the_worker(allocations, local):
    local.write("setup.sh", 'false\nexport FROM_INIT="it\'s $((1 + 1))"\n')
    init = f"set -u\ncd {local.folder}\nsource setup.sh\ntest -e nothing && echo optional\ntrue"

    _, request, _ = start(allocations, site.Worker(init=init))

    variables = report(request)["env"]
    assert variables["FROM_INIT"] == "it's 2"
    assert "FROM_INIT" not in variables["PILOTAGE_BEFORE_INIT"]


@pytest.mark.parametrize(
    ("worker", "said"),
    [
        (
            site.Worker(init="true\nls /nowhere\ntrue"),
            "worker.init failed with status 2 at: ls /nowhere",
        ),
        (site.Worker(init="source /nowhere\ntrue"), "worker.init failed with status 1"),
        (site.Worker(init="f() { return 3; }\nf\ntrue"), "worker.init failed with status 3"),
        (site.Worker(init="echo 'unclosed"), "worker.init failed"),
        (site.Worker(python="/no such/python"), "no Python was found at /no such/python"),
    ],
)
def test_a_worker_that_cannot_start_says_why_in_its_log(allocations, worker, said):
    provider, request, handle = start(allocations, worker)

    assert ending(provider, handle).reason == "failed"
    assert said in (request.folder / "allocation.log").read_text()
    assert standin.started(request) == {}


def test_python3_stands_in_where_the_submitters_python_is_missing(allocations, local, monkeypatch):
    python = local.folder / "bin/python3"
    python.parent.mkdir()
    python.symlink_to(os.path.realpath(sys.executable))
    monkeypatch.setenv("PATH", f"{python.parent}:{os.environ['PATH']}")
    monkeypatch.setattr(sys, "executable", "/only/on/the/login/node")

    _, request, _ = start(allocations)

    assert report(request)["python"] == str(python)
