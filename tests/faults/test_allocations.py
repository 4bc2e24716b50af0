"""Allocations that end under their jobs, and a scheduler that misbehaves."""

import time

import pytest

from tests.faults.trial import LEASE

pytestmark = pytest.mark.slow

NAMES = ["plain", "shell-trap", "python-trap", "one-retry"]
FOUR_KINDS = """
    import os, signal, sys, pilotage, executions

    def return_on_sigterm():
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        try:
            return executions.execute("python-trap", "gate")
        except SystemExit:
            return "cut short"

    def need_the_only_retry():
        executions.execute("one-retry", "gate")
        if not os.path.exists("failed-once"):
            os.mkdir("failed-once")
            raise ValueError("its own failure")

    with pilotage.Executor("site.toml", run="run") as pool:
        futures = [
            pool.submit(executions.execute, "plain", "gate"),
            pool.shell(f"trap 'exit 0' TERM; {sys.argv[1]} & wait"),
            pool.submit(return_on_sigterm),
            pool.options(retries=1).submit(need_the_only_retry),
        ]
        assert "cut short" not in [future.result() for future in futures]
"""


def start_four(trial, allocation=(), **tables):
    trial.site(allocation={"cores": 4, **dict(allocation)}, **tables)
    command = [*trial.runner.script(FOUR_KINDS), trial.jobs.command("shell-trap", "gate")]
    script = trial.start(command)
    node = trial.started(4)[0].node
    return script, trial.runner.squeue()[0].id, node


def finish_four(trial, script, interruptions):
    trial.started(4 + 4 * interruptions, timeout=100)
    trial.jobs.open()
    script.finish(0)

    again = {name: int(name == "one-retry") for name in NAMES}
    assert trial.jobs.starts() == {name: 1 + interruptions + again[name] for name in NAMES}
    assert trial.jobs.ends() == {name: 1 + again[name] for name in NAMES}
    assert not trial.jobs.overlaps()
    trial.assert_queue_is_empty()


def ending(slurm, allocation):
    return {each.id: each.state for each in slurm.squeue(ended=True)}.get(allocation)


@pytest.mark.parametrize("submit", ["sbatch", "salloc"])
def test_scancel_costs_no_job_anything_on_a_cluster_without_sacct(trial, slurm, submit):
    assert slurm.run("sacct").returncode != 0
    script, allocation, _ = start_four(trial, slurm={"submit": submit})

    slurm.run("scancel", allocation, check=True)

    finish_four(trial, script, interruptions=1)


def test_the_walltime_costs_no_job_anything(trial):
    script, _, _ = start_four(trial, {"walltime": "1m"})

    finish_four(trial, script, interruptions=1)

    assert [each["verdict"] for each in trial.recorded("attempts")].count("walltime") == 4


def test_preemption_costs_no_job_anything(trial, slurm):
    script, _, node = start_four(trial, slurm={"partition": "low"})

    urgent = ["-p", "high", "--exclusive", "-w", node, "-o/dev/null", "--wrap=sleep 999"]
    slurm.admin("sbatch", *urgent)

    finish_four(trial, script, interruptions=1)
    assert {each.node for each in trial.jobs.all()[4:]}.isdisjoint([node])


def test_a_suspension_past_the_lease_runs_nothing_again(trial, slurm):
    script, allocation, _ = start_four(trial, {"max": 2})
    running = trial.jobs.all()

    slurm.admin("scontrol", "suspend", allocation)
    time.sleep(1.5 * LEASE)
    slurm.admin("scontrol", "resume", allocation)
    trial.outlast(running, 12)  # Past the time that a waking guard allows for a renewal.

    finish_four(trial, script, interruptions=0)


@pytest.mark.slurm(SlurmdTimeout=10)
def test_a_node_that_loses_power_costs_no_job_anything(trial, slurm):
    script, _, node = start_four(trial)

    slurm.fault("cut", node)
    slurm.fault("kill-node", node)

    finish_four(trial, script, interruptions=1)


@pytest.mark.slurm(SlurmdTimeout=10)
def test_jobs_that_run_on_under_node_fail_do_not_start_elsewhere_yet(trial, slurm):
    tables = {"worker": {"lease": "45s"}, "network": {"transport": "tls"}}
    script, allocation, node = start_four(trial, **tables)
    running = trial.jobs.all()

    slurm.fault("cut", node)
    trial.wait(lambda: ending(slurm, allocation) == "NODE_FAIL", every=1)
    trial.outlast(running, 3)

    finish_four(trial, script, interruptions=1)


@pytest.mark.slurm(MessageTimeout=3)
@pytest.mark.parametrize(("away", "back"), [("stop", "start"), ("pause", "resume")])
def test_jobs_go_on_starting_and_ending_while_the_controller_is_away(trial, slurm, away, back):
    trial.replace("squeue", '$real "$@" || { touch unanswered; exit 1; }')
    gates = ["first", "first", "gate", "gate"]
    run = trial.start(trial.listed([trial.jobs.command(n, gates[n]) for n in range(4)]))
    trial.started(2)

    slurm.fault(f"{away}-controller")
    trial.jobs.open("first")
    trial.wait_for_file("unanswered")
    trial.outlast(trial.started(4)[2:], 5)
    slurm.fault(f"{back}-controller")
    trial.outlast(trial.jobs.all()[2:], 3)
    trial.jobs.open()

    run.finish(0)
    trial.jobs.assert_ran_once(range(4))
    assert len(slurm.squeue(ended=True)) == 1
    trial.assert_queue_is_empty()


@pytest.mark.slurm(MessageTimeout=3)
def test_a_run_that_ends_while_the_controller_hangs_leaves_nothing_behind(trial, slurm):
    trial.site(worker={"lease": "90s"})
    run = trial.start(trial.listed(2))
    trial.started(2)

    slurm.fault("pause-controller")
    trial.jobs.open()
    assert "did not confirm" in run.finish(0)
    slurm.fault("resume-controller")

    # The controller may take most of a minute to ask the node, which has nothing left to kill.
    trial.wait(lambda: all(each.state == "COMPLETING" for each in slurm.squeue()), every=0.5)
    trial.wait(lambda: not slurm.processes(), every=0.5)
    trial.jobs.assert_ran_once(range(2))
    assert trial.holder().epoch == 1


def test_an_allocation_that_squeue_leaves_out_keeps_its_jobs(trial, slurm):
    trial.replace("squeue", '[[ -e forget ]] || exec $real "$@"; echo >>forget')
    script, _, _ = start_four(trial, {"max": 2})

    forget = slurm.write("forget", "")
    trial.wait(lambda: len(forget.read_text()) >= 4)
    forget.unlink()

    finish_four(trial, script, interruptions=0)
    assert len(slurm.squeue(ended=True)) == 1


@pytest.mark.slurm(MinJobAge=2)
def test_an_allocation_that_ended_and_was_forgotten_unseen_costs_no_job_anything(trial, slurm):
    trial.replace("squeue", '[[ -e blind ]] || exec $real "$@"; exit 1')
    script, allocation, _ = start_four(trial)

    blind = slurm.write("blind", "")
    slurm.admin("scancel", allocation)
    trial.wait(lambda: ending(slurm, allocation) is None, 90, every=1)
    blind.unlink()

    finish_four(trial, script, interruptions=1)


@pytest.mark.slurm(nodes=4, SlurmdTimeout=10)
def test_a_multi_node_job_that_loses_its_second_node_does_not_fail(trial, slurm):
    trial.site(allocation={"nodes": 2, "max": 1, "idle": "2s"})
    task = "$PILOTAGE_LAUNCH bash -c 'echo $PILOTAGE_NODES > task$SLURM_PROCID; sleep 600'"
    command = f'[ "$PILOTAGE_ATTEMPT" != 1 ] || {task}'
    slurm.write("steps.toml", f"[steps.mpi]\nnodes = 2\nrun = '''{command} '''")
    run = trial.start(["pilotage", "run", "steps.toml", "--site", "site.toml", "--run", "run"])
    trial.wait_for_file("task1")
    nodes = trial.wait((trial.folder / "task1").read_text)

    for fault in ("cut", "kill-node"):
        slurm.fault(fault, nodes.strip().split(",")[1])

    run.finish()
    trial.assert_done_once(1)
