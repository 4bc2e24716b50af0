"""Sites with ranges: how requests are sized, how they find holes, and when they are given back."""

import pytest

from pilotage.dispatch.core.instructions import Ask
from pilotage.wire import messages as m
from tests.dispatch.core.stories import MIB, Story, job, many
from tests.simulation.scheduler import Hole

HOUR = 3600


def sizes(story):
    return [ask.size for _, ask in story.calls(Ask)]


def running(story):
    return sum(attempt.ended is None for attempt in story.promises.attempts)


def billed(story):
    return sum(
        grant.size.cores * len(grant.nodes) * ((grant.ended or story.now) - grant.started)
        for grant in story.grants()
        if grant.started
    )


def narrow_wide_narrow(seconds=60):
    first = job("first", seconds, step="first")
    wide = many(16, "wide", seconds, needs=[first])
    return [first, *wide, job("last", seconds, step="last", needs=wide)]


@pytest.mark.parametrize(
    ("keys", "turns"),
    [
        ({"cores": (1, 16), "max": 1}, 3),
        ({"cores": (1, 4), "max": 4}, 4),
        ({"cores": (1, 4), "max": 16}, 3),
        ({"cores": (1, 4), "nodes": (1, 4), "max": 1}, 3),
    ],
)
def test_one_job_then_sixteen_then_one_use_nearly_all_that_is_billed(keys, turns):
    story = Story(**keys)
    story.scheduler.queue_wait = 2

    story.finish(*narrow_wide_narrow())

    assert story.core_seconds() / billed(story) > 0.85
    assert story.now < 60 * turns + 15


def test_a_request_is_as_large_as_its_jobs_and_within_the_ranges():
    story = Story(cores=(2, 16), memory=(100 * MIB, 1600 * MIB), gpus=(0, 4), max=1)
    cases = [
        ([job("small", 20)], (2, 100, 0)),
        (many(3, "three", 20, cores=3, memory=250 * MIB), (9, 750, 0)),
        (many(6, "gpu", 20, gpus=0.25), (6, 600, 2)),
        (many(99, "lots", 20), (16, 1600, 0)),
    ]

    for tasks, expected in cases:
        story.finish(*tasks)
        story.run(5)

        size = sizes(story)[-1]
        assert (size.cores, size.memory // MIB, size.gpus) == expected
    assert len(sizes(story)) == len(cases)


def test_the_walltime_follows_declared_times_and_what_the_graph_holds():
    story = Story(walltime=(60, 4 * HOUR))
    first = job("first", 5, step="first", time=200.0)

    story.finish(first, job("second", 5, step="second", time=1000.0, needs=[first]))

    [size] = sizes(story)
    assert 200 < size.least_walltime < 600 and 1200 < size.walltime < HOUR


def test_work_of_unknown_length_asks_for_the_most_and_accepts_the_least():
    story, tasks = Story(cores=4, walltime=(60, HOUR)), many(24, "short", 2)
    story.scheduler.hole = Hole(seconds=240)

    story.finish(*tasks, within=20)

    assert [(size.least_walltime, size.walltime) for size in sizes(story)] == [(60, HOUR)]


def test_a_job_is_not_started_in_a_hole_that_is_shorter_than_its_time():
    story, long = Story(walltime=(60, HOUR), max=2), job("long", 100, step="long", time=600.0)
    story.scheduler.hole = Hole(seconds=240, until=30)
    story.submit(job("short", 10))
    story.run(2)

    story.finish(long)

    assert (len(story.attempts(long)), story.state(long)) == (1, m.DONE)
    assert story.began(long) >= 30


@pytest.mark.parametrize("tells_walltime", [True, False])
def test_a_shortened_allocation_is_not_held_against_a_job(tells_walltime):
    story, task = Story(walltime=(60, HOUR), lease=100), job("long", 500)
    story.scheduler.hole, story.scheduler.tells_walltime = (
        Hole(seconds=240, until=200),
        tells_walltime,
    )

    story.finish(task)

    assert story.state(task) == m.DONE
    assert len(story.attempts(task)) == (2 if tells_walltime else 3)
    assert "outlived" not in story.promises.rows[1].history


def test_fewer_nodes_than_asked_are_used_and_not_waited_for():
    story, tasks = Story(nodes=(1, 8), max=1), many(16, "work", 20)
    story.scheduler.hole = Hole(cores=2)

    story.finish(*tasks, within=170)

    assert (sizes(story)[0].least_nodes, sizes(story)[0].nodes) == (1, 8)
    assert not story.client.notices


@pytest.mark.parametrize("most", [1, 4, 16])
def test_when_large_requests_wait_smaller_ones_take_the_free_cores(most):
    story, tasks = Story(cores=(1, 16), max=most), many(300, "work", 20)
    story.scheduler.admit = lambda size: size if size.cores <= 2 else None

    story.submit(*tasks)
    story.run(120)

    assert running(story) >= max(2, most // 2)


def test_a_large_requests_long_wait_does_not_keep_short_jobs_out_of_the_holes():
    story, large = Story(cores=(1, 4), max=16), []

    def admit(size):
        """Four single cores are free, and eight from the time when one large request starts."""
        if size.cores == 1:
            taken = sum(grant.size.cores == 1 for grant in story.scheduler.live() if grant.started)
            return size if taken < (8 if large and story.now > large[0] + 5 else 4) else None
        if story.now > 60 and not large:
            large.append(story.now)
            return size
        return None

    story.scheduler.admit = admit
    story.submit(*many(330, "short", 2))
    story.run(75)

    assert running(story) > 8


def test_on_a_full_cluster_large_requests_keep_their_place_and_calls_stay_rare():
    story = Story(cores=(1, 16), max=4)
    story.scheduler.hole = Hole(cores=0, until=1200)
    story.submit(*many(300, "work", 100))

    story.run(1190)
    calls = [when for when, _ in story.scheduler.calls if when > 600]
    story.run(20)

    assert len(calls) <= 20
    assert not any(grant.reason for grant in story.grants()[:3])
    assert running(story) == 64


def test_an_allocation_that_nothing_can_use_is_given_back_at_once():
    story = Story(cores=(1, 4), max=2, idle=600)

    story.submit(job("long", 100), job("short", 20))
    story.run(23)

    assert len(story.scheduler.live()) == 1


def test_an_allocation_is_kept_for_the_jobs_that_come_next():
    story = Story(cores=(1, 4), max=2, idle=600)
    story.scheduler.queue_wait = 9
    first = [job("long", 24), job("short", 20)]

    story.finish(*first, *many(2, "next", 20, needs=first))

    assert len(story.grants()) == 2


def test_in_a_long_queue_the_next_step_is_asked_for_before_it_is_ready():
    story = Story(cores=(1, 8), max=2)
    story.scheduler.queue_wait = 50
    first = job("first", 100, step="first", time=100.0)

    story.finish(first, *(wide := many(8, "wide", 100, needs=[first])))

    assert max(map(story.began, wide)) < 160


def test_min_keeps_the_smallest_allocation():
    story = Story(cores=(2, 16), min=1, idle=5)

    story.run(100)

    assert [grant.size.cores for grant in story.scheduler.live()] == [2]


def test_a_wide_job_gets_its_allocation_although_narrow_ones_fill_max():
    story, wide = Story(cores=(1, 8), max=1), job("wide", 20, step="wide", cores=8, priority=1)
    story.submit(job("first", 20))
    story.run(5)

    story.finish(wide, *many(30, "narrow", 20))

    assert story.began(wide) < 25


def test_many_short_jobs_do_not_get_a_core_each():
    story = Story(cores=(1, 4), max=50)
    story.finish(job("known", 0.5, step="short"))

    story.finish(*many(100, "short", 0.5))

    assert sum(size.cores for size in sizes(story)) <= 6


def test_a_suspect_runs_alone_on_the_largest_size():
    story = Story(cores=(1, 8), memory=(100 * MIB, 800 * MIB))

    story.finish(task := job("hog", 5, ends=(m.SUSPECT, m.DONE)))

    assert story.state(task) == m.DONE
    assert [size.memory // MIB for size in sizes(story)] == [100, 800]


@pytest.mark.parametrize("most", [1, 2])
@pytest.mark.parametrize(
    ("parent", "child"),
    [
        ({"nodes": 2}, {"cores": 2}),
        ({"nodes": 2}, {"gpus": 1}),
        ({"cores": 4, "memory": 100 * MIB}, {"memory": 1600 * MIB}),
        ({"gpus": 1}, {"cores": 4}),
        ({"gpus": 1}, {}),
        ({"gpus": 1}, {"nodes": 2}),
        ({}, {"nodes": 2}),
    ],
)
def test_parents_finish_although_their_children_need_more_of_something(parent, child, most):
    ranges = {"nodes": (1, 2), "cores": (1, 4), "memory": (100 * MIB, 1600 * MIB), "gpus": (0, 1)}
    story = Story(**ranges, max=most)
    parents = many(most, "parent", 5, **parent)
    for each in parents:
        each.children = (job(f"{each.name}.child", 5, step="child", **child),)

    story.finish(*parents)

    assert story.states(parents) == {m.DONE}
    assert max(len(story.attempts(each)) for each in parents) <= 2
