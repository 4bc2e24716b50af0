"""What follows from each answer of a scheduler, and how many allocations there are."""

from itertools import pairwise

import pytest

from pilotage.dispatch.core.instructions import Ask, GiveBack
from pilotage.providers.outcomes import Busy, Rejected
from pilotage.wire import messages as m
from tests.dispatch.core.stories import Story, job, many
from tests.simulation.script import Script
from tests.simulation.world import make_site


def test_waiting_in_the_queue_is_no_failure_and_the_reason_is_recorded():
    story, task = Story(patience=10), job("work")
    story.scheduler.queue_wait = 200
    story.submit(task)

    story.run(100)
    [row] = story.promises.allocations.values()
    story.finish()

    assert (row.state, row.said) == ("queued", "Priority")
    assert (story.state(task), len(story.grants())) == (m.DONE, 1)


def test_tempfails_back_off_and_end_in_exit_75_with_the_jobs_still_queued():
    story, task = Story(patience=200), job("work")
    story.scheduler.refusal = Busy("Requested nodes are busy")

    story.finish(task)

    gaps = [b[0] - a[0] for a, b in pairwise(story.calls(Ask))]
    assert gaps[0] < 2 and 40 < gaps[-1] < 80
    assert 200 <= story.now < 202
    assert story.client.halt.exit_code == 75
    assert "Requested nodes are busy" in story.client.halt.text
    assert story.state(task) == "waiting"


def test_a_tempfail_that_passes_is_told_once_and_costs_nothing():
    story, task = Story(), job("work")
    story.scheduler.refusal = Busy("Requested nodes are busy")
    story.after(30, setattr, story.scheduler, "refusal", None)

    story.finish(task)

    assert story.state(task) == m.DONE
    assert len(story.client.notices) == 1


def test_an_ambiguous_refusal_is_tried_a_few_times_and_quoted():
    story = Story()
    story.scheduler.refusal = Busy("something new", ambiguous=True)

    story.finish(job("work"))

    assert len(story.calls(Ask)) == 5
    assert story.client.halt.exit_code == 75
    assert "something new" in story.client.halt.text


def test_a_site_error_exits_78_at_once_and_names_the_key():
    story, task = Story(), job("work")
    story.scheduler.refusal = Rejected("invalid partition", "slurm.partition")

    story.finish(task, within=1)

    assert story.client.halt.exit_code == 78
    assert "slurm.partition in cpu.toml" in story.client.halt.text
    assert story.state(task) == "waiting"


def test_workers_that_never_start_are_a_site_error_after_three_allocations():
    story = Story()
    story.scheduler.without_worker = True

    story.finish(job("work"))

    assert (story.client.halt.exit_code, len(story.grants())) == (78, 3)


def test_so_are_workers_that_are_still_not_there_at_the_walltime():
    story = Story(walltime=300)
    story.scheduler.barren = {"cpu1", "cpu2", "cpu3"}

    story.finish(job("work"))

    assert (story.client.halt.exit_code, len(story.grants())) == (78, 3)


def test_nodes_whose_workers_come_a_little_later_are_not_asked_for_again():
    story = Story(nodes=4, max=4)
    story.submit(*many(8, "work", 20))
    story.wait_for(story.guards)

    for delay, guard in enumerate(story.guards()):
        guard.cut(2 * delay)
    story.finish()

    assert len(story.grants()) == 1


@pytest.mark.parametrize(("landing", "asks"), [(0, 1), (None, 2)])
def test_a_submission_that_timed_out_is_looked_up_before_another_is_made(landing, asks):
    story, task = Story(max=4), job("work")
    story.scheduler.landings, story.scheduler.queue_wait = [landing], 20

    story.finish(task)

    assert (len(story.calls(Ask)), len(story.grants())) == (asks, 1)


def test_a_submission_that_lands_after_it_was_given_up_is_cancelled():
    story = Story()
    story.scheduler.landings, story.scheduler.queue_wait = [30], 200

    story.finish(job("work"))

    wanted, late = story.grants()
    assert (wanted.reason, late.reason, late.started) == ("", "cancelled", None)


def test_polls_that_fail_change_nothing():
    story, task = Story(poll=5), job("work", 100)
    story.submit(task)
    story.wait_until_running(task)

    story.scheduler.down_until = 1000
    story.finish()

    assert (len(story.attempts(task)), len(story.calls(Ask))) == (1, 1)


@pytest.mark.parametrize(("jobs", "allocations"), [(1, 1), (5, 3), (40, 4)])
def test_allocations_follow_the_runnable_work_up_to_max(jobs, allocations):
    story, first = Story(max=4), many(jobs, "work", 5)

    story.finish(*first, job("last", needs=first))

    assert len(story.grants()) == allocations


def test_idle_allocations_go_back_down_to_min():
    story = Story(min=1, max=3, idle=10)
    story.finish(*many(6, "work", 5))

    story.run(8)
    before = len(story.scheduler.live())
    story.run(60)

    assert (before, len(story.scheduler.live()), len(story.grants())) == (3, 1, 3)


@pytest.mark.parametrize("idle", [10.0, 10.1, 10.2])  # With one, all fall due at the same tick.
def test_min_keeps_a_running_allocation_rather_than_a_queued_one(idle):
    story = Story(min=1, max=3, idle=idle)
    story.submit(*many(2, "long", 5.1), *many(10, "short", 0.001))
    story.wait_for(story.grants)
    story.scheduler.queue_wait = 1000
    story.finish()

    story.run(60)

    assert len(story.grants()) == 3
    assert [each.started is not None for each in story.scheduler.live()] == [True]


def test_a_long_job_is_not_taken_for_idleness():
    story, task = Story(idle=1), job("work", 100)

    story.finish(task)

    assert (len(story.attempts(task)), len(story.grants())) == (1, 1)


def test_queued_allocations_that_are_no_longer_needed_are_cancelled():
    story = Story(max=3, idle=5)
    story.submit(*many(6, "work"))
    story.wait_for(story.grants)
    story.scheduler.queue_wait = 1000

    story.finish()
    story.run(10)

    assert [grant.reason for grant in story.grants()[1:]] == ["cancelled"] * 2


def test_a_submit_limit_is_learned_rather_than_hammered():
    story, tasks = Story(max=10, lease=100), many(40, "work", 30)
    story.scheduler.limit = 2

    story.finish(*tasks)

    assert story.states(tasks) == {m.DONE}
    assert len(story.calls(Ask)) == 3


def test_hundreds_of_allocations_are_given_back_in_one_call():
    story = Story(max=200, cores=1)
    story.scheduler.queue_wait = 1000
    story.submit(*many(200, "work"))
    story.wait_for(lambda: len(story.grants()) == 200)
    story.run(1)

    story.client.leave()
    story.wait_for(lambda: story.client.left)

    assert (len(story.calls(GiveBack)), story.scheduler.live()) == (1, [])
    assert story.client.left == m.Left(last=True)


def test_allocations_that_cannot_be_given_back_are_named():
    story = Story()
    story.scheduler.queue_wait = 1000
    story.submit(job("work"))
    story.run(5)
    story.scheduler.down_until = 1000

    story.client.leave()
    story.wait_for(lambda: story.client.left, within=31)

    assert "did not confirm the end of 1." in story.client.left.warning


def test_a_steady_state_takes_at_most_two_scheduler_calls_a_minute():
    story = Story(max=5, lease=900)
    story.submit(*many(200, "work", 45))

    story.run(600)

    assert len(story.scheduler.live()) == 5
    assert 0 < sum(when > 180 for when, _ in story.scheduler.calls) <= 2 * 7


def test_each_site_is_asked_only_for_the_jobs_that_fit_it():
    story = Story(make_site("cpu", max=2, idle=1), make_site("gpu", gpus=1, max=2, idle=1))
    cpu, gpu = story.schedulers.values()
    story.finish(*many(8, "plain"))
    story.run(5)
    assert (len(cpu.grants), len(gpu.grants)) == (2, 0)

    story.finish(*many(8, "train", gpus=1))

    assert (len(cpu.grants), len(gpu.grants)) == (2, 2)


def test_resubmit_finishes_what_a_tempfail_left():
    story, tasks = Story(patience=5), many(3, "work")
    story.scheduler.refusal = Busy("Requested nodes are busy")
    story.finish(*tasks)
    story.wait_for(story.is_deserted)
    story.scheduler.refusal = None

    resubmit = Script(story)
    resubmit.resume()
    story.finish(client=resubmit)

    assert story.states(tasks) == {m.DONE}


@pytest.mark.parametrize(("cores", "width"), [(1, 1), (4, 6)])
def test_a_trickle_of_jobs_keeps_only_the_allocations_that_it_needs(cores, width):
    story = Story(cores=cores, max=6, idle=20)
    story.finish(*many(6 * cores, "sweep", 5))

    for step in range(40):
        story.finish(*many(width, f"step{step}-"))

    assert (len(story.grants()), len(story.scheduler.live())) == (6, -(-width // cores))


def test_a_site_that_seemed_to_start_no_workers_is_asked_again_once_one_comes():
    story, tasks = Story(max=2, walltime=100), many(40, "work", 10)
    story.scheduler.queue_wait = 60
    story.submit(*tasks)
    story.wait_for(story.grants)
    story.scheduler.queue_wait, story.scheduler.without_worker = 0.1, True
    story.wait_for(lambda: story.holder.core.state.pools.by_name["cpu"].broken)

    story.scheduler.without_worker = False
    story.finish()

    assert story.states(tasks) == {m.DONE}


@pytest.mark.parametrize("trouble", ["benched", "without a worker"])
def test_allocations_that_keep_coming_unfit_for_the_work_are_a_site_error(trouble):
    story = Story(nodes=2, max=1, startup=30)
    story.scheduler.free_nodes = lambda *_: ("cpu1", "cpu2")  # The partition has no others.
    if trouble == "benched":
        story.black_holes["cpu2"] = m.NODE_FAULT
        story.finish(*many(8, "work"))
    else:
        story.scheduler.barren = {"cpu2"}

    story.finish(job("mpi", nodes=2), within=200)

    assert story.client.halt.exit_code == 78
    assert len(story.grants()) == 3


def test_allocations_that_only_run_out_of_time_for_the_work_are_no_site_error():
    story, tasks = Story(cores=1, walltime=100), many(8, "work", 60)

    story.finish(*tasks)

    assert story.states(tasks) == {m.DONE}
