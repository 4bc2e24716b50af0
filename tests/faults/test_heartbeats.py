"""Workers that fall silent, and workers that only seem to."""

import os
import re

import pytest

from tests.faults.trial import LEASE, is_alive

pytestmark = pytest.mark.slow

# The testbed cuts no node off from the files, where a worker would otherwise find a mailbox.
NO_MAIL = {"transport": "tls"}
# So that SLURM takes no part in what happens to a silent node.
patient_slurm = pytest.mark.slurm(SlurmdTimeout=600)


@patient_slurm
def test_a_node_that_is_healed_within_the_lease_runs_nothing_again(trial, slurm):
    worker = {"lease": "40s", "shared_filesystem": False}
    trial.site(allocation={"max": 2}, worker=worker, network=NO_MAIL)
    gates = ["during", "gate"]
    run = trial.start(trial.listed([trial.jobs.command(n, gates[n]) for n in range(2)]))
    early, late = sorted(trial.started(2), key=lambda each: each.name)

    slurm.fault("cut", late.node)
    trial.jobs.open("during")
    trial.wait(lambda: "lost the connection" in trial.worker_logs())
    slurm.fault("heal", late.node)
    trial.wait(lambda: trial.worker_logs().count("connected by") > 1)
    trial.jobs.open()

    run.finish(0)
    trial.jobs.assert_ran_once([early.name, late.name])
    trial.assert_done_once(2)
    trial.assert_queue_is_empty()


@patient_slurm
def test_a_node_that_is_cut_off_past_the_lease_has_killed_its_jobs_before_they_move(trial, slurm):
    trial.site(allocation={"max": 2}, network=NO_MAIL)
    script = trial.start(trial.sweep(2))
    first = trial.started(2)

    slurm.fault("cut", first[0].node)
    second = trial.started(4)[2:]
    assert not any(is_alive(each.pid) for each in first)
    slurm.fault("heal", first[0].node)
    trial.outlast(second, 5)
    trial.jobs.open()

    script.finish(0)
    assert first[0].node not in {each.node for each in second}
    assert trial.jobs.starts() == {"0": 2, "1": 2}
    trial.jobs.assert_finished_without_overlap(range(2))
    trial.assert_done_once(2)
    trial.wait(lambda: not slurm.squeue(), every=0.5)


@patient_slurm
def test_the_stale_reports_of_a_healed_node_change_nothing(trial, slurm):
    """Its jobs end, one of them badly, where nobody can hear of it."""
    worker = {"shared_filesystem": False}
    allocation = {"nodes": 2, "idle": "10m"}
    source = """
        import pilotage, executions

        def job(name):
            attempt = pilotage.context().attempt
            executions.execute(name, "during" if attempt == 1 else "gate")
            assert attempt > 1 or name == 0
            return attempt

        with pilotage.Executor("site.toml", run="run") as pool:
            futures = [pool.submit(job, name) for name in range(2)]
            print([future.result() for future in futures])
    """
    # A second node takes no job until it is needed.
    init = f"[ $HOSTNAME = n1 ] || until [ -e {trial.folder}/during ]; do sleep 0.2; done"
    trial.site(allocation=allocation, worker=worker | {"init": init}, network=NO_MAIL)
    script = trial.start(slurm.script(source))
    assert {each.node for each in trial.started(2)} == {"n1"}

    slurm.fault("cut", "n1")
    trial.jobs.open("during")
    second = trial.started(4)[2:]
    slurm.fault("heal", "n1")
    trial.wait(lambda: trial.worker_logs().count("connected by") > 2)
    trial.outlast(second, 3)
    trial.jobs.open()

    assert script.finish(0).splitlines()[-1] == "[2, 2]"
    assert trial.jobs.starts() == trial.jobs.ends() == {"0": 2, "1": 2}
    assert not trial.jobs.overlaps()
    trial.assert_done_once(2)
    trial.assert_queue_is_empty()


def test_a_worker_that_hangs_for_less_than_the_lease_runs_nothing_again(here):
    here.site(worker={"lease": "30s"})
    script = here.start(here.sweep(2))
    running = here.started(2)
    _, agent = here.worker_of(running[0])

    agent.suspend()
    here.outlast(running, 13)  # The dispatcher hangs up after 12 s of silence.
    here.jobs.open()
    here.wait(lambda: len(here.jobs.ends()) == 2)
    agent.resume()

    script.finish(0)
    here.jobs.assert_ran_once(range(2))


def test_the_jobs_of_a_worker_that_hangs_past_the_lease_die_before_they_run_again(trial):
    trial.site(allocation={"max": 2})
    script = trial.start(trial.sweep(2))
    first = trial.started(2)
    _, agent = trial.worker_of(first[0])

    agent.suspend()
    trial.outlast(first, 3)
    trial.started(4)
    assert not any(is_alive(each.pid) for each in first)
    trial.jobs.open()

    script.finish(0)
    assert trial.jobs.starts() == {"0": 2, "1": 2}
    trial.jobs.assert_finished_without_overlap(range(2))
    trial.assert_done_once(2)
    trial.assert_queue_is_empty()


def test_a_worker_leaves_an_address_that_accepts_connections_and_then_drops_all(trial, slurm):
    first = slurm.run("printenv", "TESTBED_SUBMIT_ADDR", check=True).stdout.strip()
    second = first.removesuffix(".1") + ".200"
    slurm.admin("ip", "address", "add", f"{second}/24", "dev", f"slurm{first.split('.')[2]}")
    trial.site(network={"addresses": [first, second], **NO_MAIL})
    script = trial.start(trial.sweep(2))
    running = trial.started(2)

    def used():
        return re.findall(r"connected by (\S+)", trial.worker_logs())

    bad, port = used()[-1], trial.holder().port
    rule = f"ip daddr {bad} tcp dport {port} tcp flags & psh == psh drop;"
    table = f"table inet hole {{ chain out {{ type filter hook output priority 0; {rule} }}; }}"
    slurm.admin("nft", table, host=running[0].node)
    connect = f"exec 3<>/dev/tcp/{bad}/{port}"
    slurm.run("bash", "-c", connect, host=running[0].node, check=True)
    trial.outlast(running, LEASE + 3)
    trial.jobs.open()

    script.finish(0)
    assert {bad, used()[-1]} == {first, second}
    trial.jobs.assert_ran_once(range(2))
    trial.assert_queue_is_empty()


def test_jobs_that_hold_the_gil_or_fill_every_core_for_two_leases_lose_none(here):
    here.site(allocation={"cores": 4}, worker={"lease": "10s"})
    source = """
        import ctypes, time, pilotage, executions

        def hold_the_gil():
            ctypes.PyDLL(None).sleep(22)

        def spin():
            until = time.monotonic() + 22
            while time.monotonic() < until:
                pass

        with pilotage.Executor("site.toml", run="run") as pool:
            bodies = enumerate([hold_the_gil, spin, spin, spin])
            futures = [pool.submit(executions.execute, n, body=body) for n, body in bodies]
            assert [future.result() for future in futures] == [0, 1, 2, 3]
    """
    # One core is all that the run has, which leaves the others to the other tests.
    core = max(os.sched_getaffinity(0))

    here.start(["taskset", "-c", core, *here.runner.script(source)]).finish(0)

    here.jobs.assert_ran_once(range(4))
    assert all(each.last - each.start >= 21 for each in here.jobs.all())


def test_a_long_job_is_not_taken_for_an_idle_worker(trial, slurm):
    trial.site(allocation={"idle": "2s"})
    script = trial.start(trial.sweep(1))
    running = trial.started(1)

    trial.outlast(running, 8)
    trial.jobs.open()

    script.finish(0)
    trial.jobs.assert_ran_once([0])
    assert len(slurm.squeue(ended=True)) == 1
    trial.assert_queue_is_empty()
