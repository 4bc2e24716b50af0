"""Making the most of allocations that end."""

from random import Random

import pytest

from pilotage.wire import messages as m
from tests.dispatch.core.stories import Story, job, many


def test_a_job_is_not_started_where_its_time_would_not_fit():
    story, task = Story(walltime=60, cores=1), job("long", 25, step="long", time=30)

    story.finish(job("first", 40), task)

    assert len(story.attempts(task)) == 1
    assert story.began(task) >= story.grants()[1].started


def test_a_pipeline_five_times_its_allocations_loses_under_2_per_cent_to_cut_off_attempts():
    story, random = Story(walltime=60, cores=4, max=2, lease=900), Random(0)
    tasks = [job(f"j{number}", random.uniform(4, 8)) for number in range(400)]

    story.finish(*tasks)

    assert story.now > 5 * 60
    assert story.states(tasks) == {m.DONE}
    assert story.core_seconds(which=lambda a: not a.complete) < 0.02 * story.core_seconds()


def test_a_replacement_is_asked_for_before_an_allocation_ends():
    story = Story(walltime=60, cores=1, max=2, lease=100)
    story.scheduler.queue_wait = 20

    story.submit(job("saves", 70, checkpoints=True))
    story.run(90)

    first, second = story.grants()
    assert second.asked > first.started + 20
    assert second.started <= first.ended


@pytest.mark.parametrize("workers_know", [True, False])
def test_a_job_that_outlives_three_allocations_gets_a_site_error(workers_know):
    story, endless, other = Story(walltime=20), job("endless", 100), many(3, "other")
    story.scheduler.tells_walltime = workers_know

    story.finish(endless, *other, within=100)
    story.run(1)

    state, detail = story.client.end_of(endless)
    assert (state, story.state(endless)) == (m.STRANDED, "waiting")
    assert "allocation.walltime in cpu.toml" in detail["summary"]
    assert [a.ended - a.began > 15 for a in story.attempts(endless)].count(True) == 3
    assert story.states(other) == {m.DONE}


def test_a_job_that_checkpoints_may_take_any_number_of_allocations():
    story, task = Story(walltime=20), job("saves", 100, checkpoints=True)
    story.submit(task)

    story.wait_for(lambda: len(story.attempts(task)) == 6)

    assert story.client.end_of(task) == (None, None)
