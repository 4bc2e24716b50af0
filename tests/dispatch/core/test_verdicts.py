"""Whose fault an attempt's end is."""

from itertools import pairwise

import pytest

from pilotage.dispatch.core.instructions import Ask
from pilotage.wire import messages as m
from tests.dispatch.core.stories import MIB, Story, job, many


@pytest.mark.parametrize("retries", [0, 2])
def test_a_job_that_fails_by_itself_is_tried_as_often_as_it_asked(retries):
    story, task = Story(), job("bad", ends=(m.FAILED,), retries=retries)

    story.finish(task)

    assert story.state(task) == m.FAILED
    assert len(story.attempts(task)) == retries + 1


def test_a_failure_cancels_what_depends_on_it_and_nothing_else():
    story, bad, other = Story(), job("bad", ends=(m.FAILED,)), job("other")
    child = job("child", needs=[bad])
    grandchild = job("grandchild", needs=[child, other])

    story.finish(bad, other, child, grandchild)

    assert story.order() == ["bad", "other"]
    state, detail = story.client.end_of(grandchild)
    assert (state, detail["cause"]) == (m.CANCELLED, "dependency")
    assert story.state(other) == m.DONE


@pytest.mark.parametrize("warning", [True, False])
@pytest.mark.parametrize("reason", ["preempted", "cancelled", "node_failure"])
def test_allocations_that_end_under_a_job_cost_it_nothing(reason, warning):
    story, task = Story(), job("long", 5)
    story.submit(task)

    for _ in range(5):
        story.wait_until_running(task)
        story.scheduler.live()[0].end(reason, warning)
    story.finish()

    assert story.state(task) == m.DONE
    assert len(story.attempts(task)) == 6


def test_a_job_that_kills_its_workers_fails_alone():
    story, killer = Story(cores=4), job("killer", ends=(m.SUSPECT,))
    neighbours = many(6, "neighbour", 3)

    story.finish(killer, *neighbours)

    state, detail = story.client.end_of(killer)
    assert (state, detail["cause"]) == (m.FAILED, "workers")
    assert story.states(neighbours) == {m.DONE}
    _, *alone = story.attempts(killer)
    assert len(alone) == 3
    for attempt in alone:
        assert story.core_seconds(attempt.began, attempt.ended) == pytest.approx(1)


def test_short_jobs_are_not_prefetched_beside_a_suspect():
    story, killer = Story(cores=4), job("killer", 0.5, ends=(m.SUSPECT,))

    story.finish(killer, *many(600, "tiny", 0.01))

    for attempt in story.attempts(killer)[1:]:
        assert story.core_seconds(attempt.began, attempt.ended) == pytest.approx(0.5)


def test_a_black_hole_is_benched_and_excluded_and_loses_no_job():
    story, tasks = Story(max=2), many(30, "work")
    story.black_holes["cpu1"] = m.NODE_FAULT

    story.finish(*tasks)

    assert story.states(tasks) == {m.DONE}
    assert any("cpu1 is benched" in notice for notice in story.client.notices)
    assert story.calls(Ask)[-1][1].exclude == ("cpu1",)


def test_a_fault_on_every_node_is_the_job_s_own_after_one_free_try():
    story, task = Story(nodes=2), job("missing", ends=(m.NODE_FAULT,))

    story.finish(task)

    assert story.state(task) == m.FAILED
    assert sorted(attempt.node for attempt in story.attempts(task)) == ["cpu1", "cpu2"]
    assert story.client.notices == []


def test_with_one_node_there_is_no_free_try():
    story, task = Story(), job("missing", ends=(m.NODE_FAULT,))

    story.finish(task)

    assert (story.state(task), len(story.attempts(task))) == (m.FAILED, 1)


def test_exit_75_is_run_again_ten_times_after_growing_pauses():
    story, task = Story(idle=100, lease=100), job("later", 0.1, ends=(m.TEMPFAIL,))

    story.finish(task)

    pauses = [b.began - a.ended for a, b in pairwise(story.attempts(task))]
    assert story.state(task) == m.FAILED
    assert len(pauses) == 10
    assert pauses[0] < 1 < pauses[4] < 30 < pauses[-1] < 75


def test_a_job_out_of_memory_is_retried_with_twice_as_much_up_to_a_node():
    story = Story(memory=700 * MIB)
    fits = job("fits", peak=350 * MIB, memory=100 * MIB, retries=5)
    never = job("never", peak=900 * MIB, memory=200 * MIB, retries=3)

    story.finish(fits, never)

    assert [a.job.memory // MIB for a in story.attempts(fits)] == [100, 200, 400]
    assert [a.job.memory // MIB for a in story.attempts(never)] == [200, 400, 700, 700]
    assert (story.state(fits), story.state(never)) == (m.DONE, m.FAILED)


def test_a_range_of_memory_grows_for_free_up_to_its_most_and_a_rerun_starts_from_there():
    story, keys = Story(memory=2000 * MIB), {"memory": 100 * MIB, "most_memory": 500 * MIB}
    fits, never = job("fits", peak=350 * MIB, stamp="v1", **keys), job("never", peak=10**9, **keys)
    edited = job("fits", peak=350 * MIB, stamp="v2", **keys)

    story.finish(fits, never)
    story.finish(edited)

    assert [a.job.memory // MIB for a in story.attempts(fits)] == [100, 200, 400]
    assert [a.job.memory // MIB for a in story.attempts(never)] == [100, 200, 400, 500]
    assert [a.job.memory // MIB for a in story.attempts(edited)] == [400]
    assert (story.state(fits), story.state(never)) == (m.DONE, m.FAILED)


def test_a_range_of_time_grows_no_further_than_the_walltime():
    story = Story(walltime=100)
    fits, never = (job(f"t{s}", s, time=10.0, most_time=1000.0) for s in (30, 150))

    story.finish(fits)
    story.submit(never)
    story.wait_for(lambda: len(story.attempts(never)) == 5)

    assert [a.job.time for a in story.attempts(fits)] == [10, 20, 40]
    assert [a.job.time for a in story.attempts(never)] == [10, 20, 40, 80, 100]


def test_two_nodes_that_each_finish_the_other_s_job_are_not_both_benched():
    story = Story(nodes=2, cores=1)

    story.finish(*many(2, "flaky", ends=(m.NODE_FAULT, m.DONE)))
    story.finish(job("later"))

    assert len(story.holder.core.state.nodes.benched) == 1
    assert len(story.grants()) == 1


@pytest.mark.parametrize("quietly", [False, True])
def test_a_multi_node_job_that_exits_because_its_other_node_is_lost_has_not_failed(quietly):
    story, task = Story(nodes=2, max=1, idle=20), job("mpi", 3, nodes=2, ends=(m.FAILED, m.DONE))
    story.submit(task)
    story.wait_until_running(task)

    [other] = (guard for guard in story.guards() if not guard.agent.attempts)
    other.end(quietly=quietly)
    story.finish(within=40)  # What is left of its allocation does not wait for the lost node.

    assert story.state(task) == m.DONE


def test_a_multi_node_job_whose_nodes_are_all_well_fails_by_itself():
    story, task = Story(nodes=2), job("mpi", 30, nodes=2, ends=(m.FAILED, m.DONE))

    story.finish(task)

    assert (story.state(task), len(story.attempts(task))) == (m.FAILED, 1)
