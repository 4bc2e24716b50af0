"""Dispatchers that race for one run, and runs that race for one node."""

import fcntl
import signal

import pytest

pytestmark = pytest.mark.slow

HOSTS = ["submit", "login2"] * 4


def start_together(trial, commands, hosts):
    with trial.runner.write("barrier", "").open() as barrier:
        fcntl.flock(barrier, fcntl.LOCK_EX)
        wait = 'touch "ready-$0"; flock --shared barrier true; exec "$@"'
        racers = [
            trial.start(["bash", "-c", wait, number, *command], host=host)
            for number, (command, host) in enumerate(zip(commands, hosts, strict=True))
        ]
        trial.wait(lambda: len(list(trial.folder.glob("ready-*"))) == len(racers))
    return racers


def race(trial, commands):
    """Twelve jobs would fill six allocations, and the cluster has room for four."""
    racers = start_together(trial, commands, HOSTS)
    trial.started(4)
    trial.outlast(trial.jobs.all(), 5)
    running = trial.runner.squeue()
    trial.jobs.open()
    for racer in racers:
        racer.finish(0)

    assert len(running) == 2
    trial.jobs.assert_ran_once(range(12))
    trial.assert_done_once(12)
    trial.assert_queue_is_empty()


def test_eight_commands_from_two_hosts_start_one_run(trial, slurm):
    trial.site(allocation={"max": 2}, slurm={"exclusive": False})

    race(trial, [trial.listed(12)] * 8)

    assert len(slurm.squeue(ended=True)) == 2


def test_eight_commands_from_two_hosts_resume_one_run(trial, slurm):
    trial.site(allocation={"max": 2}, slurm={"exclusive": False})
    other = slurm.occupy()
    first = trial.start(trial.listed(12))
    trial.wait(slurm.squeue, every=0.5)
    first.process.send_signal(signal.SIGTERM)
    first.finish(143)
    slurm.admin("scancel", other)
    earlier = len(slurm.squeue(ended=True))

    race(trial, [trial.resubmit()] * 6 + [trial.listed(12)] * 2)

    assert len(slurm.squeue(ended=True)) == earlier + 2


def test_the_run_that_loses_a_node_to_another_gets_a_tempfail(trial, slurm):
    wanted = {"submit": "salloc", "immediate": True, "exclusive": True, "nodelist": "n1"}
    trial.site(allocation={"patience": "5s"}, slurm=wanted)
    commands = []
    for run in "ab":
        slurm.write(f"{run}.txt", trial.jobs.command(run, "gate"))
        commands.append(["pilotage", "run", f"{run}.txt", "--site", "site.toml", "--run", run])

    racers = dict(zip("ab", start_together(trial, commands, HOSTS[:2]), strict=True))
    [won] = trial.started(1)
    [lost] = set("ab") - {won.name}
    said = racers[lost].finish(75)

    assert "salloc: error" in said
    assert said.splitlines()[-1].strip() == f"pilotage resubmit {trial.folder / lost}"
    trial.run = lost
    assert [job["state"] for job in trial.recorded("jobs")] == ["waiting"]
    assert len(slurm.squeue()) == 1
    trial.jobs.open()
    racers[won.name].finish(0)
    trial.start([*trial.resubmit(), "--until-done"]).finish(0)
    trial.jobs.assert_ran_once("ab")
    trial.assert_done_once(1)
    trial.assert_queue_is_empty()
