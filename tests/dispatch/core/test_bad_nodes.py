from random import Random

import pytest

from pilotage.dispatch.core.instructions import Ask
from pilotage.wire import messages as m
from tests.dispatch.core.stories import Story, job, many


def benched(story):
    return story.holder.core.state.nodes.benched


@pytest.mark.parametrize("verdict", [m.FAILED, m.NODE_FAULT])
@pytest.mark.parametrize("seconds", [0.001, 1, 80])
@pytest.mark.parametrize("cores", [1, 8])
def test_a_node_that_fails_every_job_is_benched_and_loses_none(verdict, seconds, cores):
    story, tasks = Story(nodes=2, cores=cores, lease=100), many(20, "work", seconds)
    story.black_holes["cpu1"] = verdict

    story.finish(*tasks)

    assert (story.states(tasks), benched(story)) == ({m.DONE}, {"cpu1"})


@pytest.mark.parametrize("verdict", [m.FAILED, m.NODE_FAULT])
def test_a_free_try_on_a_second_bad_node_is_not_the_last(verdict):
    story, tasks = Story(nodes=3, cores=1), many(20, "work")
    story.black_holes.update(cpu1=verdict, cpu2=verdict)

    story.finish(*tasks)

    assert (story.states(tasks), benched(story)) == ({m.DONE}, {"cpu1", "cpu2"})


def test_a_bad_node_is_found_when_every_job_is_a_step_of_its_own():
    story = Story(nodes=2, cores=1)
    story.black_holes["cpu1"] = m.FAILED
    tasks = [job(f"t{number}", step=f"step{number}") for number in range(20)]

    story.finish(*tasks)

    assert (story.states(tasks), benched(story)) == ({m.DONE}, {"cpu1"})


def test_a_node_that_goes_bad_in_mid_run_loses_no_job_and_is_not_asked_for_again():
    story, tasks = Story(max=2), many(60, "work", retries=1)
    story.submit(*tasks)
    story.run(5)

    story.black_holes["cpu2"] = m.FAILED
    story.finish()

    assert (story.states(tasks), benched(story)) == ({m.DONE}, {"cpu2"})
    assert story.calls(Ask)[-1][1].exclude == ("cpu2",)


def test_a_bad_node_that_comes_first_waits_for_the_good_one():
    story, tasks = Story(max=2), many(30, "work")
    story.black_holes["cpu1"] = m.FAILED
    story.submit(*tasks)
    story.wait_for(story.grants)
    story.scheduler.queue_wait = 30

    story.finish()

    assert story.states(tasks) == {m.DONE}
    assert "Jobs of work keep failing on cpu1" in story.client.notices[0]


def test_a_job_that_fails_among_good_ones_runs_once_and_its_outcome_names_its_worker():
    story, bad = Story(nodes=2, cores=1), job("bad", 0.1, step="work", ends=(m.FAILED,))

    story.finish(bad, *many(10, "work"))

    assert (story.state(bad), len(story.attempts(bad))) == (m.FAILED, 1)
    assert story.promises.outcomes[1].worker.startswith(story.attempts(bad)[0].node)


def test_a_failure_is_reported_within_seconds_while_its_node_runs_long_jobs_well():
    story, bad = Story(nodes=2), job("bad", 0.1, step="work", ends=(m.FAILED,))

    story.submit(bad, *many(10, "work", 3600))

    story.wait_for(lambda: story.client.end_of(bad)[0] == m.FAILED, within=7)


@pytest.mark.parametrize("seconds", [0.001, 20])
def test_a_step_that_fails_everywhere_benches_nothing_and_repeats_next_to_nothing(seconds):
    story, tasks = Story(nodes=4), many(200, "bug", seconds, ends=(m.FAILED,))

    story.finish(*tasks)

    assert (story.states(tasks), benched(story)) == ({m.FAILED}, set())
    assert len(story.order()) <= 200 + 4 * 4  # A few tries for each node.


@pytest.mark.parametrize("again", [m.FAILED, m.DONE], ids=["own faults", "flaky"])
@pytest.mark.parametrize("rate", [0.1, 0.3])
def test_scattered_failures_bench_no_node(rate, again):
    story, random = Story(nodes=4), Random(1)
    ends = [(m.FAILED, again) if random.random() < rate else (m.DONE,) for _ in range(600)]

    story.finish(*(job(f"t{n}", random.uniform(0.5, 2), ends=e) for n, e in enumerate(ends)))

    assert benched(story) == set()
    assert len(story.order()) <= 606


def test_a_node_that_kills_its_workers_does_not_fail_their_job():
    story, task = Story(nodes=2), job("work")
    story.black_holes.update(cpu1=m.SUSPECT, cpu2=m.SUSPECT)
    story.submit(task)
    story.wait_for(story.order)
    story.black_holes = {story.attempts(task)[0].node: m.SUSPECT}

    story.finish()

    assert story.state(task) == m.DONE


@pytest.mark.parametrize("bad", [{"cpu1"}, {"cpu1", "cpu2"}])
@pytest.mark.parametrize("how", ["deadly", "barren"])
def test_a_node_where_no_worker_starts_is_avoided_and_then_benched(how, bad):
    story, task = Story(startup=30), job("work")
    setattr(story.scheduler, how, bad)

    story.finish(task)

    assert (story.state(task), benched(story), len(story.grants())) == (m.DONE, bad, len(bad) + 1)


def test_allocations_that_all_land_on_one_bad_node_at_once_count_as_one():
    story, tasks = Story(max=4, cores=1), many(4, "work")
    story.scheduler.deadly = {"cpu1"}
    story.scheduler.free_nodes = lambda _, exclude: ("cpu2",) if exclude else ("cpu1",)

    story.finish(*tasks)

    assert (story.states(tasks), benched(story)) == ({m.DONE}, {"cpu1"})
    assert not any("Site error" in notice for notice in story.client.notices)


def test_a_site_whose_only_node_starts_no_worker_still_ends_in_a_site_error():
    story = Story(patience=100)
    story.scheduler.deadly = {"cpu1"}
    story.submit(job("work"))
    story.wait_for(story.grants)
    story.scheduler.queue_wait = 10**6  # No other node exists.
    story.wait_for(lambda: len(story.grants()) == 2)
    story.scheduler.queue_wait = 0.1

    story.finish(within=200)

    assert (story.client.halt.exit_code, benched(story)) == (78, set())


def test_the_one_node_of_an_allocation_that_brings_no_worker_is_benched():
    story = Story(nodes=3, startup=30)
    story.scheduler.barren = {"cpu2"}

    story.finish(*many(4, "work", 60))

    assert benched(story) == {"cpu2"}


def test_a_node_whose_allocations_keep_failing_under_their_first_job_is_avoided():
    story, task = Story(), job("work", 10)
    story.submit(task)

    while not story.run(2, story.client.is_done):
        assert len(story.grants()) <= 3
        for grant in story.scheduler.live():
            if grant.nodes == ("cpu1",) and any(guard.agent.attempts for guard in grant.guards):
                grant.end("node_failure", warning=False)

    assert benched(story) == {"cpu1"}
