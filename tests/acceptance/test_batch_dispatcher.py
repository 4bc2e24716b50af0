"""`[dispatcher] batch = true`: a detached run that needs nothing on the login host."""

import contextlib
import json
import os
import signal

import psutil
import pytest

from pilotage.rundir import holder
from pilotage.rundir.layout import Layout
from tests.support.executions import Executions
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

SITE = """
    provider = "{}"
    allocation = {{cores = 2, poll = "2s"}}
    worker.lease = "30s"
    [dispatcher]
    batch = true
"""
DETACH = ("run", "pipeline.toml", "--site", "site.toml", "--run", "run", "--detach")
JOBS = ["first-1", "first-2", "first-3", "second-1", "second-2", "second-3", "last"]


def write_pipeline(cluster, command):
    cluster.write(
        "pipeline.toml",
        f"""
        [steps.first]
        foreach = [1, 2, 3]
        run = '{command("first-$item", "gate")}'
        [steps.second]
        foreach = {{step = "first"}}
        run = '{command("second-$item")}'
        [steps.last]
        after = ["second"]
        run = '{command("last")}'
        """,
    )


def on_slurm(slurm, more=""):
    jobs = Executions(slurm)
    write_pipeline(slurm, jobs.command)
    slurm.write("site.toml", SITE.format("slurm") + f"    {more}")
    return jobs


def log_out(cluster, number=signal.SIGKILL):
    """Signal every process that this test's user has on the login host. Returns how many."""
    count = 0
    for process in cluster.processes():
        with contextlib.suppress(OSError, psutil.Error):
            if os.path.samefile(f"/proc/{process.pid}/ns/net", "/run/netns/testbed"):
                process.send_signal(number)
                count += 1
    return count


def until(cluster, condition, limit=120):
    return wait_until(condition, limit, every=0.5, explain=cluster.logs)


def held_on(cluster):
    found = holder.read(Layout(str(cluster.folder / "run")))
    return found.host if found and found.port and not found.released else None


def counts(cluster):
    return json.loads(cluster.pilotage("status", "run", "--json", check=True).stdout)["jobs"]


def dispatcher_jobs(slurm, **options):
    return [job for job in slurm.squeue(**options) if job.name.endswith("-dispatcher")]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_on_slurm_a_run_finishes_after_a_logout_that_came_before_its_job_started(slurm, number):
    jobs = on_slurm(slurm, 'partition = "high"\n    options = ["--hold"]')
    slurm.pilotage(*DETACH, check=True)
    until(slurm, lambda: len(jobs.all()) == 2)

    assert log_out(slurm, number)
    until(slurm, lambda: not log_out(slurm, 0))
    for command in ("status", "why"):
        said = slurm.pilotage(command, "run", check=True).stdout
        assert "its job is queued" in said and "resubmit" not in said
    watching = slurm.popen("pilotage", "watch", "run")
    assert "no dispatcher" in watching.stdout.readline()
    slurm.admin("scontrol", "release", dispatcher_jobs(slurm)[0].id)
    jobs.open()

    until(slurm, lambda: "last" in jobs.ends() and not slurm.squeue())
    jobs.assert_ran_once(JOBS)
    assert f"{len(JOBS)} done" in watching.communicate(timeout=30)[0]


@pytest.mark.timeout(600)
def test_on_slurm_a_run_outlasts_three_walltimes_of_its_dispatcher(slurm):
    jobs = on_slurm(slurm, 'partition = "short"\n    walltime = "1m"')
    slurm.pilotage(*DETACH, check=True)
    until(slurm, lambda: held_on(slurm) in slurm.nodes)
    log_out(slurm)

    def timed_out():
        return sum(job.state == "TIMEOUT" for job in dispatcher_jobs(slurm, ended=True))

    wait_until(lambda: timed_out() >= 3, 400, every=3, explain=slurm.logs)
    jobs.open()

    until(slurm, lambda: "last" in jobs.ends() and not slurm.squeue())
    jobs.assert_ran_once(JOBS)


def test_on_slurm_cancel_leaves_nothing_queued_and_resubmit_detaches_again(slurm):
    jobs = on_slurm(slurm)
    slurm.pilotage(*DETACH, check=True)
    until(slurm, lambda: held_on(slurm) in slurm.nodes and len(jobs.all()) == 2)
    assert sorted(job.state for job in dispatcher_jobs(slurm)) == ["PENDING", "RUNNING"]

    slurm.pilotage("cancel", "run", check=True)
    until(slurm, lambda: not slurm.squeue())

    slurm.pilotage("resubmit", "run", "--failed", "--detach", check=True)
    log_out(slurm)
    jobs.open()
    until(slurm, lambda: "last" in jobs.ends() and not slurm.squeue())
    assert jobs.ends() == dict.fromkeys(JOBS, 1) and not jobs.overlaps()


@pytest.mark.slurm(nodes=1)
@pytest.mark.parametrize(
    ("keys", "key"),
    [('partition = "mian"', "partition"), ('partition = "short"\n    walltime = "2h"', "walltime")],
)
def test_on_slurm_a_job_that_could_never_start_is_refused_and_nothing_runs(slurm, keys, key):
    on_slurm(slurm, keys)

    done = slurm.pilotage(*DETACH)

    assert done.returncode == 78 and f"dispatcher.{key}" in done.stderr
    assert slurm.squeue(ended=True) == [] and held_on(slurm) is None


@pytest.mark.htcondor(nodes=1)
def test_on_htcondor_a_run_finishes_after_all_the_users_processes_are_killed(htcondor):
    shelf = htcondor.on_node("n1", "/var/shelf")
    shelf.mkdir()
    shelf.chmod(0o777)

    def command(name, gate="starts"):
        return f"echo {name} >>/var/shelf/starts; until [ -e /var/shelf/{gate} ]; do sleep 1; done"

    def starts():
        return (shelf / "starts").read_text().split() if (shelf / "starts").exists() else []

    def in_the_job():
        return any("--batch" in process.cmdline() for process in htcondor.processes())

    write_pipeline(htcondor, command)
    htcondor.write("site.toml", SITE.format("htcondor").replace('"30s"', '"90s"'))
    htcondor.pilotage(*DETACH, check=True)
    until(htcondor, lambda: len(starts()) == 2 and in_the_job())

    assert log_out(htcondor)
    (shelf / "gate").touch()

    until(htcondor, lambda: "last" in starts() and not htcondor.queue())
    assert sorted(starts()) == sorted(JOBS)
    assert counts(htcondor)["done"] == len(JOBS)
