"""Ctrl-C and SIGTERM give the allocations back."""

import os
import signal

import pytest

from tests.faults.trial import is_alive

pytestmark = pytest.mark.slow

INT, TERM = signal.SIGINT, signal.SIGTERM
SLOW = 'touch called; sleep 3; exec $real "$@"'
NO_REPLY = '$real "$@" >id; touch called; sleep 999'


def start(trial, client):
    command = trial.sweep(4) if client == "script" else trial.listed(4)
    # A test suite that runs in the background inherits an ignored SIGINT.
    return trial.start(["env", "--default-signal=INT", *command])


def interrupt(command, number):
    os.killpg(command.process.pid, number)


@pytest.mark.parametrize(
    ("client", "number", "submit"),
    [
        ("script", INT, "sbatch"),
        ("command", INT, "salloc"),
    ],
)
def test_running_and_queued_allocations_go_back_and_the_run_resumes(
    trial, slurm, client, number, submit
):
    trial.site(allocation={"max": 2}, slurm={"submit": submit})
    slurm.occupy("n2")
    command = start(trial, client)
    running = trial.started(2)
    trial.wait(lambda: len(slurm.squeue()) == 2, every=0.5)

    interrupt(command, number)
    command.finish(128 + number)

    trial.assert_queue_is_empty()
    assert not any(is_alive(each.pid) for each in running)
    trial.jobs.open()
    trial.start(trial.resubmit()).finish(0)
    trial.jobs.assert_finished_without_overlap(range(4))
    trial.assert_done_once(4)
    trial.assert_queue_is_empty()


@pytest.mark.parametrize(
    ("client", "number", "submit", "call"),
    [
        ("script", INT, "sbatch", SLOW),
        ("command", TERM, "salloc", SLOW),
        ("script", TERM, "sbatch", NO_REPLY),
        ("command", INT, "sbatch", NO_REPLY),
    ],
    ids=["script, slow", "command, slow salloc", "script, no reply", "command, no reply"],
)
def test_an_allocation_still_being_submitted_goes_back(trial, slurm, client, number, submit, call):
    slurm.occupy()  # It would stay queued for ever.
    trial.site(slurm={"submit": submit})
    trial.replace(submit, call)
    command = start(trial, client)
    trial.wait_for_file("called")

    interrupt(command, number)
    command.finish(128 + number)

    assert [each.state for each in slurm.squeue(ended=True)] == ["CANCELLED"], trial.story()
    trial.jobs.assert_ran_once([])


def test_an_interrupted_script_whose_dispatcher_has_just_died_gives_back_too(trial):
    script = start(trial, "script")
    trial.started(2)

    trial.dispatcher().kill()
    interrupt(script, INT)
    script.finish(130)

    trial.wait(lambda: not trial.runner.squeue(), 30, every=0.5)
    assert len(trial.jobs.all()) == 2


def test_a_temporary_run_whose_script_is_killed_gives_back_and_goes_away(trial, slurm):
    source = """
        import pilotage, executions

        pilotage.Executor("site.toml").submit(executions.execute, "job", "gate").result()
    """
    script = trial.start(slurm.script(source))
    [running] = trial.started(1)

    script.process.kill()

    trial.wait(lambda: not list(trial.folder.glob(".pilotage/*/run.json")))
    assert not is_alive(running.pid)
    trial.assert_queue_is_empty()
