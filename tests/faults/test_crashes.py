"""`kill -9` on the submitting side."""

import signal

import pytest

from tests.faults.trial import LEASE, is_alive

slow = pytest.mark.slow


def kill_both(trial, script):
    dispatcher = trial.dispatcher()
    script.process.kill()
    script.process.wait()
    dispatcher.kill()
    trial.wait(lambda: not is_alive(dispatcher.pid))


def adopted(trial, epoch):
    trial.wait(lambda: any(f"epoch {epoch + n}" in trial.worker_logs() for n in (1, 2, 3)))


def assert_finished_in_one_allocation(trial, count):
    trial.jobs.assert_ran_once(range(count))
    trial.assert_done_once(count)
    assert len(trial.runner.squeue(ended=True)) == 1
    trial.assert_queue_is_empty()


def test_a_waiting_script_replaces_its_dispatcher_and_no_job_starts_twice(here):
    script = here.start(here.sweep(4))
    here.started(2)
    epoch = here.holder().epoch

    here.dispatcher().kill()
    adopted(here, epoch)
    here.jobs.open()

    script.finish(0)
    here.jobs.assert_ran_once(range(4))


@slow
def test_a_killed_script_that_is_run_again_on_another_host_joins_its_jobs(trial):
    script = trial.start(trial.sweep(4))
    running = trial.started(2)

    script.process.kill()
    trial.outlast(running, 5)
    again = trial.start(trial.sweep(4), host="login2")
    trial.outlast(running, 3)
    trial.jobs.open()

    again.finish(0)
    trial.wait(lambda: trial.holder().released)
    assert_finished_in_one_allocation(trial, 4)


@slow
def test_the_dispatcher_of_a_killed_script_finishes_its_jobs_and_leaves(trial):
    script = trial.start(trial.sweep(4))
    running = trial.started(2)

    script.process.kill()
    trial.outlast(running, 5)
    trial.jobs.open()

    trial.wait(lambda: trial.holder().released)
    assert_finished_in_one_allocation(trial, 4)


@slow
@pytest.mark.parametrize(
    ("successor", "host", "submit", "absence"),
    [("script", "submit", "salloc", 2), ("resubmit", "login2", "sbatch", LEASE + 2)],
)
def test_a_successor_adopts_the_allocation_and_its_jobs(trial, successor, host, submit, absence):
    trial.site(slurm={"submit": submit})
    script = trial.start(trial.sweep(4))
    running = trial.started(2)
    epoch = trial.holder().epoch

    kill_both(trial, script)
    trial.outlast(running, absence)
    again = trial.start(trial.sweep(4) if successor == "script" else trial.resubmit(), host=host)
    adopted(trial, epoch)
    trial.jobs.open()

    again.finish(0)
    assert_finished_in_one_allocation(trial, 4)


@slow
def test_a_client_waiting_on_another_host_takes_over_by_itself(trial):
    script = trial.start(trial.sweep(4))
    running = trial.started(2)
    waiting = trial.start(trial.resubmit(), host="login2")
    trial.outlast(running, 5)
    epoch = trial.holder().epoch

    kill_both(trial, script)
    assert trial.taken_over(epoch).host == "login2"
    adopted(trial, epoch)
    trial.jobs.open()

    waiting.finish(0)
    assert_finished_in_one_allocation(trial, 4)


@slow
def test_results_wait_for_a_successor_that_comes_after_the_workers_have_left(trial, slurm):
    trial.site(allocation={"idle": "3s"})
    script = trial.start(trial.sweep(2))
    trial.started(2)

    kill_both(trial, script)
    trial.jobs.open()
    trial.wait(lambda: not slurm.squeue(), every=0.5)
    trial.start(trial.sweep(2), host="login2").finish(0)

    assert_finished_in_one_allocation(trial, 2)


# Only the first call misbehaves. It outlives the dispatcher that made it.
FIRST_CALL = """
    mkdir first-call 2>/dev/null || exec $real "$@"
    await() { until [[ -e $1 ]]; do sleep 0.1; done; }
"""


@slow
@pytest.mark.parametrize(
    "call",
    ["touch called; await never", '$real "$@" >id; touch called; await never'],
    ids=["before slurm has it", "after slurm has it"],
)
def test_a_crash_between_the_intent_and_the_reply_leaves_one_allocation(trial, call):
    trial.site(allocation={"max": 2})
    trial.replace("sbatch", FIRST_CALL + call)
    script = trial.start(trial.sweep(2))
    trial.wait_for_file("called")

    kill_both(trial, script)
    again = trial.start(trial.sweep(2))
    trial.started(2)
    trial.jobs.open()

    again.finish(0)
    assert_finished_in_one_allocation(trial, 2)


@slow
def test_a_submission_that_lands_after_it_was_replaced_is_cancelled(trial, slurm):
    trial.replace("sbatch", FIRST_CALL + 'touch called; await land; $real "$@" >id; touch landed')
    script = trial.start(trial.sweep(4))
    trial.wait_for_file("called")
    trial.dispatcher().kill()
    trial.started(2)
    [wanted] = slurm.squeue()

    slurm.write("land", "")
    trial.wait_for_file("landed")
    trial.wait(lambda: slurm.squeue() == [wanted], every=0.5)

    assert len(trial.jobs.all()) == 2
    trial.jobs.open()
    script.finish(0)
    trial.jobs.assert_ran_once(range(4))
    trial.assert_queue_is_empty()


@slow
@pytest.mark.slurm(MessageTimeout=4)
def test_an_sbatch_that_times_out_though_it_was_accepted_is_not_repeated(trial, slurm):
    trial.site(allocation={"max": 2})
    trial.replace(
        "sbatch", '$real "$@" 2> >(tee -a said >&2); status=$?; touch called; exit $status'
    )
    slurm.fault("pause-controller")
    script = trial.start(trial.sweep(2))
    trial.wait_for_file("called")

    slurm.fault("resume-controller")
    trial.started(2)
    trial.jobs.open()

    script.finish(0)
    assert "Socket timed out" in (trial.folder / "said").read_text()
    assert_finished_in_one_allocation(trial, 2)


def test_a_script_that_leaves_just_after_a_takeover_spares_one_that_is_not_back_yet(here):
    source = """
        import pilotage, executions
        with pilotage.Executor("site.toml", run="run") as pool:
            pool.submit(executions.execute, "quick", "early").result()
    """
    late = here.start(here.sweep(1))
    running = here.started(1)
    quick = here.start(here.runner.script(source, "quick.py"))
    here.started(2)
    epoch = here.holder().epoch

    late.process.send_signal(signal.SIGSTOP)
    here.dispatcher().kill()
    adopted(here, epoch)
    here.jobs.open("early")
    here.outlast(running, 2)
    late.process.send_signal(signal.SIGCONT)
    quick.finish(0)
    here.jobs.open()

    late.finish(0)
    here.jobs.assert_ran_once([0, "quick"])
