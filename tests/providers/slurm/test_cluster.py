"""The SLURM provider against the real daemons."""

import pickle
import subprocess

import psutil
import pytest

from pilotage.providers import Busy, Ended, Granted, Rejected, Running, Unknown, Waiting
from tests.support import standin
from tests.support.slurm import CACHE
from tests.support.waiting import wait_until

slow = pytest.mark.slow
both = pytest.mark.parametrize("submit", ["sbatch", "salloc"])

SERVE = """
    import pickle, sys
    from pathlib import Path
    from pilotage import providers, site
    from pilotage.providers.slurm import evidence

    evidence.SETTLE = 1
    provider = providers.load(site.load(sys.argv[1]), Path(sys.argv[2]))
    while True:
        method, arguments = pickle.load(sys.stdin.buffer)
        pickle.dump(getattr(provider, method)(*arguments), sys.stdout.buffer)
        sys.stdout.flush()
"""


class Remote:
    """A provider in a process of the cluster's user."""

    def __init__(self, cluster, text="", allocations="allocations", **options):
        self.cluster = cluster
        self.allocations = cluster.folder / allocations
        site = cluster.write(f"{id(self)}.toml", f'provider = "slurm"\n{text}')
        command = [*cluster.script(SERVE, f"{id(self)}.py"), site, self.allocations]
        self.process = cluster.popen(
            *command, stdin=subprocess.PIPE, stderr=None, text=False, **options
        )

    def call(self, method, *arguments):
        pickle.dump((method, arguments), self.process.stdin)
        self.process.stdin.flush()
        return pickle.load(self.process.stdout)

    def submit(self, number=1, **plan):
        self.request = standin.request(self.allocations, number, **plan)
        self.cluster.give(self.cluster.folder)
        return self.call("submit", self.request)

    def start(self, number=1, nodes=1, **plan):
        outcome = self.submit(number, **plan)
        assert isinstance(outcome, Granted), outcome
        wait_until(lambda: len(standin.started(self.request)) == nodes, explain=self.cluster.logs)
        return outcome.handle, standin.started(self.request)

    def status(self, handle):
        return self.call("poll", "run-", [handle]).get(handle)

    def reaches(self, handle, kind, also=lambda status: True):
        def look():
            status = self.status(handle)
            return isinstance(status, kind) and also(status) and status

        return wait_until(look, 90, every=0.2, explain=lambda: self.status(handle))


@pytest.mark.parametrize("submit", ["sbatch", pytest.param("salloc", marks=slow)])
def test_each_node_gets_one_worker_and_a_grace_period_when_cancelled(slurm, submit):
    provider = Remote(
        slurm,
        f"""allocation = {{nodes = 2, cores = 3, memory = "1G", gpus = 1, walltime = "10m"}}
        slurm.submit = "{submit}" """,
        allocations='-it\'s "a" 100%j \\ $(touch x) run',
        env={
            "MINE": "kept",
            "SLURM_NTASKS": "9",
            "SLURM_MEM_PER_CPU": "5",
            "SQUEUE_PARTITION": "x",
        },
    )

    handle, workers = provider.start(nodes=2, grace=1)

    assert provider.status(handle) == Running(("n1", "n2"))
    for worker in workers.values():
        assert worker["env"]["SLURM_CPUS_ON_NODE"] == "3"
        assert worker["env"]["CUDA_VISIBLE_DEVICES"] == "0"
        assert worker["env"]["MINE"] == "kept"
    assert provider.call("cancel", [handle]) is None
    ended = provider.reaches(handle, Ended, lambda ended: ended.dead)
    assert (ended.reason, ended.dead) == ("cancelled", ("n1", "n2"))
    assert len(list(provider.request.folder.glob("*.graceful"))) == 2
    assert "the worker on n2" in (provider.request.folder / "allocation.log").read_text()
    assert provider.call("cancel", [handle]) is None
    assert slurm.squeue() == []


@slow
@both
def test_a_successor_on_another_host_finds_and_cancels_an_allocation(slurm, submit):
    first = Remote(slurm, f'slurm.submit = "{submit}"')
    handle, _ = first.start()
    first.process.kill()
    successor = Remote(slurm, f'slurm.submit = "{submit}"', host="login2")

    assert successor.call("poll", "run-", []) == {handle: Running(("n1",))}
    assert successor.call("poll", "other-", []) == {}
    assert successor.call("cancel", [handle]) is None
    assert successor.reaches(handle, Ended).reason == "cancelled"


def test_immediate_is_busy_on_taken_nodes_and_granted_once_they_are_free(slurm):
    provider = Remote(
        slurm, 'slurm = {submit = "salloc", immediate = true, exclusive = true, nodelist = "n2"}'
    )
    other = slurm.occupy("n2")

    refused = provider.submit(1)
    slurm.admin("scancel", other)
    wait_until(lambda: not slurm.admin("squeue", "-h"), every=0.2)
    handle, workers = provider.start(2, exclude=("n2",), exit=1)

    assert isinstance(refused, Busy) and not refused.ambiguous
    assert "Requested nodes are busy" in refused.said
    assert workers["n2"]["env"]["SLURM_CPUS_ON_NODE"] == "4"
    assert provider.reaches(handle, Ended).reason == "failed"


@slow
@both
def test_a_queued_allocation_waits_with_its_reason_and_a_held_one_lingers(slurm, submit):
    slurm.occupy()
    provider = Remote(slurm, f'slurm.submit = "{submit}"')
    handle = provider.submit().handle

    provider.reaches(handle, Waiting, lambda waiting: waiting.said == "Resources")
    slurm.admin("scontrol", "hold", handle.id)
    assert provider.reaches(handle, Ended).lingers
    provider.call("cancel", [handle])
    wait_until(lambda: not slurm.squeue(), every=0.2)


@slow
@both
def test_wrong_requests_name_their_key(slurm, submit):
    misspelt = Remote(slurm, f'slurm = {{submit = "{submit}", partition = "mian"}}').submit(1)
    provider = Remote(
        slurm, f'allocation.walltime = "1h"\nslurm = {{submit = "{submit}", partition = "short"}}'
    )
    too_long = provider.submit(2).handle
    wide = Remote(slurm, f'allocation.cores = 64\nslurm.submit = "{submit}"')
    too_wide = wide.submit(3)

    assert isinstance(misspelt, Rejected) and misspelt.key == "slurm.partition"
    assert provider.reaches(too_long, Rejected).key == "allocation.walltime"
    assert '"short" allows 00:01:00' in provider.status(too_long).said
    if isinstance(too_wide, Granted):  # 22.05 queues what 24.11 refuses at once.
        too_wide = wide.reaches(too_wide.handle, Rejected)
    assert too_wide.key == "allocation.cores"


@slow
@pytest.mark.slurm(nodes=3)
def test_benched_nodes_join_the_users_exclusions_but_never_cause_a_site_error(slurm):
    provider = Remote(slurm, 'slurm.options = ["-x n1"]')

    assert list(provider.start(1, exclude=("n2",))[1]) == ["n3"]
    assert "n1" not in provider.start(2, exclude=("no-such-node",))[1]
    assert "n1" not in provider.start(3, exclude=("n2", "n3"))[1]


@slow
@pytest.mark.slurm(MessageTimeout=2)
def test_a_stopped_controller_is_a_tempfail_and_a_hung_one_is_unknown(slurm):
    provider = Remote(slurm)
    slurm.fault("pause-controller")
    assert isinstance(provider.submit(1), Unknown)
    slurm.fault("resume-controller")
    [landed] = wait_until(lambda: provider.call("poll", "run-", []), every=0.2)
    assert landed.name == "run-1"

    slurm.fault("stop-controller")

    assert isinstance(provider.submit(2), Busy)
    assert isinstance(provider.call("poll", "run-", [landed]), Unknown)
    assert isinstance(provider.call("cancel", [landed]), Unknown)


@slow
@pytest.mark.slurm(SlurmdTimeout=6, MessageTimeout=2, TCPTimeout=1)
def test_a_cut_off_node_is_never_said_to_be_dead(slurm):
    provider = Remote(slurm, "allocation.nodes = 2")
    handle, workers = provider.start(nodes=2)

    slurm.fault("cut", "n2")
    provider.call("cancel", [handle])
    ended = provider.reaches(handle, Ended, lambda ended: ended.dead)

    assert psutil.pid_exists(workers["n2"]["pid"])
    assert (ended.nodes, ended.dead) == (("n1", "n2"), ("n1",))


@slow
def test_suspension_is_seen(slurm):
    provider = Remote(slurm)
    handle, _ = provider.start()

    slurm.admin("scontrol", "suspend", handle.id)

    assert provider.status(handle) == Running(("n1",), suspended=True)


@slow
@both
def test_preemption_warns_the_worker_before_it_ends_the_allocation(slurm, submit):
    provider = Remote(slurm, f'slurm = {{submit = "{submit}", partition = "low"}}')
    handle, _ = provider.start(grace=0)
    slurm.admin("sbatch", "-phigh", "-N2", "--exclusive", "-o/dev/null", "--wrap=sleep 99")

    provider.reaches(handle, Ended)

    assert list(provider.request.folder.glob("*.graceful"))


@slow
@pytest.mark.parametrize(("launcher", "nodes"), [("srun", 2), ("single", 1), ("mpiexec", 2)])
def test_inside_uses_the_enclosing_job_and_never_cancels_it(slurm, launcher, nodes):
    slurm.run("salloc", "--no-shell", "-N2", "--ntasks-per-node=4", "-Jmine", check=True)
    [job] = slurm.squeue()
    enclosing = {
        "SLURM_JOB_ID": job.id,
        "SLURM_JOBID": job.id,
        "SLURM_JOB_NUM_NODES": 2,
        "SLURM_NTASKS": 8,
        "SLURM_NODELIST": job.nodes,
        "SLURM_TASKS_PER_NODE": "4(x2)",
    }
    text = f'slurm.submit = "inside"\nworker.launcher = "{launcher}"'
    provider = Remote(slurm, text, env=enclosing)

    handle, workers = provider.start(nodes=nodes)

    assert isinstance(provider.status(handle), Running)
    assert {worker["env"]["SLURM_CPUS_ON_NODE"] for worker in workers.values()} == {"4"}
    assert provider.call("cancel", [handle]) is None
    provider.reaches(handle, Ended)
    wait_until(lambda: not any(psutil.pid_exists(worker["pid"]) for worker in workers.values()))
    assert slurm.squeue() == [job]


@slow
@both
@pytest.mark.parametrize(("launcher", "nodes"), [("single", 1), ("mpiexec", 2)])
def test_other_launchers_start_workers_on_the_nodes(slurm, submit, launcher, nodes):
    provider = Remote(
        slurm,
        f"""allocation.nodes = {nodes}
        slurm.submit = "{submit}"
        worker = {{launcher = "{launcher}", init = "export FROM_INIT=yes"}}""",
    )

    handle, workers = provider.start(nodes=nodes, exit=0)

    assert sorted(workers) == slurm.nodes[:nodes]
    assert {worker["env"]["FROM_INIT"] for worker in workers.values()} == {"yes"}
    assert provider.reaches(handle, Ended).reason == "finished"


@slow
@pytest.mark.slurm(nodes=1, SchedulerParameters="defer,sched_interval=2")
def test_immediate_is_granted_on_a_cluster_that_defers_all_scheduling(slurm):
    provider = Remote(slurm, 'slurm = {submit = "salloc", immediate = true}')

    provider.start()

    assert "attempts deferred" in (provider.request.folder / "allocation.log").read_text()


@slow
def test_too_many_nodes_is_a_site_error_and_drained_nodes_are_waited_for(slurm):
    slurm.admin("scontrol", "update", "partition=short", "maxnodes=1")
    narrow = Remote(slurm, 'allocation.nodes = 2\nslurm.partition = "short"')
    refused = narrow.reaches(narrow.submit(1).handle, Rejected)
    assert refused.key == "allocation.nodes" and "at most 1 nodes" in refused.said

    slurm.admin("scontrol", "update", "node=n2", "state=drain", "reason=repair")
    provider = Remote(slurm, "allocation.nodes = 2")
    handle = provider.submit(2).handle
    provider.reaches(handle, Waiting, lambda waiting: waiting.said != "PENDING")
    slurm.admin("scontrol", "update", "node=n2", "state=resume")
    provider.reaches(handle, Running)


@slow
@pytest.mark.slurm(nodes=1)
def test_a_partition_that_is_closed_to_us_and_clashing_options_are_site_errors(slurm):
    slurm.admin("scontrol", "update", "partition=short", "reqresv=yes")
    closed = Remote(slurm, 'slurm.partition = "short"').submit(1)
    clash = Remote(slurm, 'slurm.options = ["--mem=1G", "--mem-per-cpu=1G"]').submit(2)

    assert isinstance(closed, Rejected) and "permission denied" in closed.said
    assert isinstance(clash, Rejected) and clash.key == "slurm.options"


@slow
@pytest.mark.slurm(nodes=1)
def test_exported_options_apply_where_the_site_file_is_silent(slurm):
    exported = {"SBATCH_ACCOUNT": "grant42", "SBATCH_PARTITION": "high", "SBATCH_TIMELIMIT": "7"}
    handle = Remote(slurm, 'slurm.partition = "low"', env=exported).submit(1).handle
    misspelt = Remote(slurm, env={"SBATCH_PARTITION": "mian"}).submit(2)

    assert slurm.admin("squeue", "-hj", handle.id, "-o%a %P %l") == "grant42 low 7:00\n"
    assert "SBATCH_PARTITION set this" in misspelt.said


@slow
@pytest.mark.skipif(not CACHE, reason="only the test bed's newer SLURM has tokens")
@pytest.mark.slurm(nodes=1, AuthAltTypes="auth/jwt")
@pytest.mark.parametrize(("submit", "launcher"), [("sbatch", "srun"), ("salloc", "single")])
def test_workers_start_for_a_user_who_has_exported_a_token(slurm, submit, launcher):
    token = slurm.run("scontrol", "token", check=True).stdout.strip().partition("=")[2]
    text = f'slurm.submit = "{submit}"\nworker.launcher = "{launcher}"'

    _, workers = Remote(slurm, text, env={"SLURM_JWT": token}).start()

    assert "SLURM_JWT" not in workers["n1"]["env"]


@slow
@pytest.mark.slurm(nodes=3)
def test_ranges_fit_the_hole_ahead_of_a_large_job_and_workers_learn_its_end(slurm):
    job = ["sbatch", "--exclusive", "-o/dev/null", "--wrap=sleep 9999"]
    slurm.admin(*job, "--nodelist=n3", "--time=5")
    slurm.admin(*job, "--nodes=3", "--time=60")
    provider = Remote(slurm, 'allocation = {nodes = [1, 3], cores = 2, walltime = ["2m", "1h"]}')

    handle, workers = provider.start(nodes=2)

    asked = ["env", "SLURM_TIME_FORMAT=%s", "squeue", "-hj", handle.id, "-o%S %e"]
    start, end = map(int, slurm.admin(*asked).split())
    assert 120 <= end - start <= 300
    assert [int(worker["env"]["SLURM_JOB_END_TIME"]) for worker in workers.values()] == [end] * 2
