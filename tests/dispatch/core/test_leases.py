"""When a job may be leased again, and what a successor carries on with."""

import pytest

from pilotage.wire import messages as m
from tests.dispatch.core.stories import Story, job, many
from tests.simulation.script import Script


def running(task, **keys):
    story = Story(**keys)
    story.submit(task)
    story.wait_until_running(task)
    return story, story.guards()[0]


def test_a_node_that_is_back_within_its_lease_keeps_its_jobs():
    task = job("work", 3)
    story, guard = running(task, nodes=2, lease=30)

    guard.cut(20)
    story.finish()

    assert (story.state(task), len(story.attempts(task))) == (m.DONE, 1)


@pytest.mark.parametrize("fault", ["cut", "hang"])
def test_past_its_lease_a_job_is_dead_before_it_runs_again(fault):
    task = job("work", 60)
    story, guard = running(task, nodes=2)

    (guard.cut if fault == "cut" else guard.agent.hang)(100)
    story.finish()

    first, second = story.attempts(task)
    assert first.ended - first.began <= 10.1
    assert first.ended < second.began < first.ended + 3
    assert story.state(task) == m.DONE


def test_the_end_of_an_allocation_is_no_evidence_about_a_node_that_is_cut_off():
    task = job("work", 200)
    story, guard = running(task, lease=100, poll=2)

    guard.cut(300)
    guard.grant.end("node_failure")
    story.finish()

    first, second = story.attempts(task)
    assert second.began - first.began > 105


def test_the_scheduler_s_proof_frees_a_job_long_before_its_lease_ends():
    task = job("work", 20)
    story, guard = running(task, lease=900)

    guard.grant.end("preempted", warning=False)
    story.finish()

    first, second = story.attempts(task)
    assert second.began - first.ended < 5


def test_a_reentrant_job_is_leased_again_after_a_few_missed_heartbeats():
    task = job("work", 100, reentrant=True)
    story, guard = running(task, nodes=2, lease=900, idle=900)

    guard.cut(500)
    story.finish()

    first, second = story.attempts(task)
    assert 30 < second.began - first.began < 60


def test_a_suspended_allocation_keeps_its_leases():
    task = job("work", 5)
    story, guard = running(task, max=2)

    guard.grant.suspend(100)
    story.finish()

    assert (story.state(task), len(story.attempts(task))) == (m.DONE, 1)


def test_a_suspended_allocation_that_the_scheduler_forgets_gives_its_jobs_up():
    task = job("work", 5)
    story, guard = running(task, poll=1)
    story.scheduler.memory = 0
    guard.grant.suspend(1000)
    story.run(3)

    guard.end("loses power", quietly=True)
    story.finish(within=30)

    assert story.state(task) == m.DONE


def test_a_worker_whose_packets_vanish_reconnects_and_keeps_its_job():
    task = job("work", 30)
    story, _ = running(task)

    next(end for end in story.holder.ends if end.is_worker).other.swallows = True
    story.finish()

    assert (story.state(task), len(story.attempts(task))) == (m.DONE, 1)


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_a_waiting_client_takes_over_the_allocation_and_its_running_jobs(fault):
    task = job("work", 30)
    story, _ = running(task, lease=30)

    story.holder.exit() if fault == "kill" else story.holder.freeze(20)
    story.finish()

    assert (story.holder.epoch, len(story.grants())) == (2, 1)
    assert (story.state(task), len(story.attempts(task))) == (m.DONE, 1)


def test_results_wait_for_a_successor_that_comes_after_the_workers_left():
    task = job("work", 40)
    story, _ = running(task, idle=5)
    story.client.exit()
    story.holder.exit()
    story.wait_for(story.is_deserted)

    story.finish(task, client=Script(story))

    assert (story.state(task), len(story.attempts(task))) == (m.DONE, 1)


def test_a_worker_s_death_loses_no_result_that_it_had_spooled():
    task = job("work", 2)
    story, guard = running(task, lease=100)
    guard.cut(6, files=False)
    next(end for end in story.holder.ends if end.is_worker).reset()
    story.run(3)

    guard.end("loses power", quietly=True)
    story.holder.tell(story.holder.runner.from_worker, "heir", m.Obituary(guard.agent.name, []))
    story.finish()

    assert (story.state(task), len(story.attempts(task))) == (m.DONE, 1)


def test_max_workers_outlasts_a_takeover():
    story, tasks = Story(cores=8, max_workers=2), many(6, "work", 10)
    story.submit(*tasks)
    story.wait_until_running(*tasks[:2])

    story.holder.exit()
    story.finish()

    assert story.most_at_once() == 2
