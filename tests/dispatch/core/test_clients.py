"""Clients that share a pool, cancel, edit their jobs, leave and come back."""

from dataclasses import replace

import pytest

from pilotage.wire import messages as m
from tests.dispatch.core.stories import Story, job, many
from tests.simulation.script import Script


# Tiny jobs are prefetched, 44 at a time, so either end of the count may be off by that many.
@pytest.mark.parametrize(("seconds", "slack"), [(1.0, 4), (0.01, 88)])
def test_a_client_that_comes_later_gets_an_equal_share(seconds, slack):
    story = Story(cores=4)
    story.submit(*many(400, "early", seconds))
    story.run(0.3 + 5 * seconds)
    start = story.now

    story.finish(*many(200, "late", seconds), client=Script(story))

    steps = [a.task.spec.step for a in story.promises.attempts if a.began >= start]
    assert steps.count("early") == pytest.approx(200, abs=slack)


def test_max_workers_caps_one_client_and_its_allocations():
    story = Story(cores=2, max=5, max_workers=3)

    story.finish(*many(30, "work", 0.01))

    assert (story.most_at_once(), len(story.grants())) == (3, 2)


def test_max_workers_allows_prefetching_until_more_cores_than_that_have_come():
    story = Story(cores=2, max=5, max_workers=3)
    story.submit(*many(2000, "work", 0.01))
    story.wait_for(story.grants)
    story.scheduler.queue_wait = 2

    story.wait_for(lambda: story.holder.core.state.workers.leases > 3, within=1.5)
    story.finish()

    assert (story.most_at_once(), len(story.grants())) == (3, 2)


@pytest.mark.parametrize("cap", [1, 3])
def test_short_jobs_are_prefetched_under_max_workers_and_still_keep_to_it(cap):
    story = Story(cores=8, max_workers=cap)
    story.submit(*many(500, "tiny", 0.001), job("long", 2, step="tiny"), *many(99, "more", 0.001))

    story.wait_for(lambda: story.holder and story.holder.core.state.workers.leases > 50)
    story.finish()

    assert story.most_at_once() == cap


def test_prefetching_under_max_workers_does_not_keep_spare_cores_from_another_client():
    story, other = Story(cores=8, max_workers=1), job("other")
    story.submit(*many(1000, "tiny", 0.005))
    story.run(1)

    story.finish(other, client=Script(story))

    assert story.began(other) < 1.3


def test_the_jobs_of_a_script_that_was_killed_go_after_a_new_script_s():
    story, new = Story(cores=1), many(3, "new")
    story.submit(*many(9, "old", priority=5))
    story.run(0.5)
    story.client.exit()

    story.finish(*new, client=Script(story))

    assert story.order()[:4] == ["old0", "new0", "new1", "new2"]


def test_a_script_is_told_at_its_end_of_the_earlier_jobs_that_it_did_not_ask_for():
    story, old = Story(cores=1), many(5, "old", 10)
    story.submit(*old)
    story.run(0.5)
    story.client.exit()
    script = Script(story)

    story.finish(*old[:2], client=script)
    script.leave()
    story.wait_for(lambda: script.left)

    [notice] = script.notices
    assert "still has 3 unfinished jobs of an earlier script" in notice


def test_one_client_s_exit_stops_its_jobs_and_leaves_the_other_s_alone():
    story, mine, theirs, shared = Story(cores=4), job("mine", 9), job("theirs", 9), job("both", 9)
    other = Script(story)
    story.submit(mine, shared)
    other.submit([theirs, shared])
    story.wait_until_running(mine, theirs, shared)

    story.client.leave()
    story.finish(client=other)

    assert story.client.left == m.Left(last=False)
    assert (story.state(mine), story.states([theirs, shared])) == ("waiting", {m.DONE})
    assert len(story.order()) == 3


def test_a_vanished_client_s_jobs_are_finished_before_the_dispatcher_goes():
    story, tasks = Story(), many(6, "work", 5)
    story.submit(*tasks)
    story.run(1)

    story.client.exit()
    story.wait_for(story.is_deserted, within=25)

    assert story.states(tasks) == {m.DONE}


@pytest.mark.parametrize(("force", "end"), [(False, m.DONE), (True, m.CANCELLED)])
def test_only_force_cancels_a_job_that_has_started(force, end):
    story, started, queued = Story(cores=1), job("started", 5), job("queued")
    story.submit(started, queued)
    story.wait_until_running(started)

    story.client.cancel([started, queued], force)
    story.finish()

    assert (story.state(started), story.state(queued)) == (end, m.CANCELLED)
    assert story.order() == ["started"]


def test_a_prefetched_job_is_cancelled_on_its_worker_s_word():
    story, tiny = Story(cores=1), many(9, "tiny", 0.02)
    story.submit(*tiny)
    story.wait_for(lambda: story.promises.rows and story.state(tiny[5]) == "leased")

    story.client.cancel([tiny[5]])
    story.finish()

    assert (story.state(tiny[5]), story.attempts(tiny[5])) == (m.CANCELLED, [])


def test_a_job_that_another_client_waits_for_is_cancelled_for_one_alone():
    story, first, shared = Story(cores=1), job("first", 5), job("shared")
    other = Script(story)
    story.submit(first, shared)
    story.wait_until_running(first)
    other.submit([shared])
    story.run(1)

    story.client.cancel([shared])
    story.finish(client=other)

    assert (story.client.end_of(shared)[0], other.end_of(shared)[0]) == (m.CANCELLED, m.DONE)


def test_a_result_that_beats_a_cancellation_stands_when_the_script_runs_again():
    story, task = Story(), job("work", 1)
    story.submit(task)
    story.wait_until_running(task)
    story.guards()[0].cut(3)
    story.client.cancel([task], force=True)
    story.finish()

    story.finish(task, client=Script(story))

    assert (story.state(task), len(story.attempts(task))) == (m.DONE, 1)


def test_a_superseded_attempt_is_dead_before_its_replacement_starts():
    story, old = Story(), job("step", 20, stamp="old")
    new = replace(old, stamp="new")
    story.submit(old)
    story.wait_until_running(old)

    story.finish(new, client=Script(story))

    [first], [second] = story.attempts(old), story.attempts(new)
    assert not first.complete and first.ended < second.began


@pytest.mark.parametrize("seconds", [0.05, 0.1, 0.15])
def test_a_job_does_not_fail_while_the_job_before_it_is_done_again(seconds):
    story, first = Story(), job("first", 1, stamp="old")
    second = job("second", seconds, step="second", needs=[first], ends=(m.FAILED, m.DONE))
    story.submit(first, second)
    story.wait_until_running(second)

    story.finish(replace(first, stamp="new"), second, client=Script(story))

    assert story.state(second) == m.DONE


def test_the_result_of_a_superseded_attempt_does_not_count_even_after_a_cancellation():
    story, old = Story(), job("step", 1, stamp="old")
    story.submit(old)
    story.wait_until_running(old)
    story.guards()[0].cut(3)

    story.submit(replace(old, stamp="new"))
    story.client.cancel([old], force=True)
    story.finish()

    assert story.state(old) == m.CANCELLED


def test_a_job_wakes_the_parked_jobs_that_it_depends_on():
    story, first = Story(), job("first", 5)
    second = job("second", needs=[first])
    third = job("third", needs=[second])
    story.submit(first, second)
    story.wait_until_running(first)
    story.client.leave()
    story.wait_for(story.is_deserted)

    story.finish(third, client=Script(story), within=30)

    assert story.state(third) == m.DONE


@pytest.mark.parametrize(("failed", "ends"), [(False, {m.FAILED, m.CANCELLED}), (True, {m.DONE})])
def test_resubmit_runs_failed_jobs_and_their_dependants_only_when_asked(failed, ends):
    story, flaky, fine = Story(), job("flaky", ends=(m.FAILED, m.DONE)), job("fine")
    child = job("child", needs=[flaky, fine])
    story.finish(flaky, fine, child)

    resubmit = Script(story)
    resubmit.resume(failed)
    story.finish(client=resubmit)

    assert story.states([flaky, child]) == ends
    assert len(story.attempts(fine)) == 1


def leave_just_after_a_takeover(story):
    """The story's client reaches the successor, and leaves, while another client is held up."""
    other, mine, theirs = Script(story), job("mine", 60), job("theirs", 60)
    story.submit(mine)
    other.submit([theirs])
    story.wait_until_running(mine, theirs)
    other.pause(10)
    story.holder.exit()
    story.client.leave()
    return other, theirs


def test_a_client_that_leaves_just_after_a_takeover_spares_the_jobs_of_one_that_is_not_back_yet():
    story = Story(lease=30)
    other, theirs = leave_just_after_a_takeover(story)

    story.finish(client=other)

    assert story.client.left == m.Left(last=False)
    assert (len(story.attempts(theirs)), len(story.grants())) == (1, 1)


def test_the_allocations_go_back_soon_if_the_other_client_never_returns():
    story = Story(lease=30)
    other, _ = leave_just_after_a_takeover(story)

    other.exit()
    story.wait_for(lambda: story.client.left, within=22)

    assert story.client.left == m.Left(last=True)
    assert story.is_deserted()


def test_the_only_client_leaves_at_once_after_a_takeover():
    story, task = Story(lease=30), job("work", 60)
    story.submit(task)
    story.wait_until_running(task)

    story.holder.exit()
    story.client.leave()

    story.wait_for(lambda: story.client.left, within=6)
