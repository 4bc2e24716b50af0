"""The fixtures that every area shares, and the rule for tests that need a cluster."""

import collections
import os
import shutil
import signal
import uuid

import pytest
from hypothesis import HealthCheck, settings

from tests.support.runner import MARK, Runner
from tests.support.unprivileged import STAGE

CLUSTERS = ("slurm", "htcondor", "nfs")

pytest_plugins = [f"tests.support.{name}" for name in CLUSTERS]

# How long an example takes on a loaded machine says nothing about the code.
settings.register_profile("patient", deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("patient")


@pytest.fixture
def local(tmp_path, monkeypatch):
    """A runner in `tmp_path`. What the test's own process starts is stopped afterwards too."""
    runner = Runner(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(MARK, runner.mark)
    yield runner
    runner.close()


def pytest_configure(config):
    os.environ.pop("PILOTAGE_SITE", None)  # Or tests would submit to the developer's own cluster.
    # `nohup` and a shell's `&` ignore these, which every process of a test would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    config.addinivalue_line("markers", "nfs: needs the real NFS server and clients")
    if not hasattr(config, "workerinput"):
        stage = os.environ[STAGE] = f"/tmp/pilotage-stage-{uuid.uuid4().hex[:12]}"
        config.add_cleanup(lambda: shutil.rmtree(stage, ignore_errors=True))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        for name in set(CLUSTERS) & set(getattr(item, "fixturenames", ())):
            item.add_marker(name)
        if item.get_closest_marker("nfs"):
            item.add_marker("slow")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    # A test that skips itself, for want of an optional package, is not a missing cluster.
    from_fixture = report.skipped and report.when == "setup" and not _has_skip_mark(item)
    if from_fixture and any(map(item.get_closest_marker, CLUSTERS)):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if os.environ.get("PILOTAGE_REQUIRE_CLUSTERS") == "1":
            report.outcome = "failed"
            report.longrepr = f"PILOTAGE_REQUIRE_CLUSTERS is set, but {reason}"
        else:
            report.missing_cluster = reason
    return report


def pytest_terminal_summary(terminalreporter):
    skipped = terminalreporter.stats.get("skipped", [])
    reasons = collections.Counter(
        r.missing_cluster for r in skipped if hasattr(r, "missing_cluster")
    )
    for reason, count in reasons.items():
        terminalreporter.write_line(f"Cluster tests not run ({count}): {reason}", yellow=True)


def _has_skip_mark(item):
    conditions = (mark.args[0] for mark in item.iter_markers("skipif"))
    return item.get_closest_marker("skip") or any(conditions)
