"""Which job runs next, and where."""

from random import Random

import pytest

from pilotage.wire import messages as m
from tests.dispatch.core.stories import MIB, Story, job, many


def test_priority_goes_first_then_continued_work_then_the_order_of_submission():
    story, first = Story(cores=1), job("first", priority=9)
    others = job("a"), job("b"), job("continues", needs=[first]), job("urgent", priority=1)

    story.finish(first, *others, job("humble", priority=-1), job("c"))

    assert story.order() == ["first", "urgent", "continues", "a", "b", "c", "humble"]


@pytest.mark.parametrize("seconds", [1.0, 0.01])
def test_one_stream_s_reduce_starts_ahead_of_another_s_thousand_maps(seconds):
    story, maps = Story(cores=4), many(20, "map", seconds)
    reduce = job("reduce", step="reduce", needs=maps)
    others = [job(f"other{number}", seconds, step="map") for number in range(1000)]
    story.submit(*maps, reduce, *others)

    story.wait_until_running(reduce)

    ready = max(story.attempts(task)[0].ended for task in maps)
    assert story.began(reduce) - ready <= seconds + 0.015
    assert story.order().index("reduce") <= 20 + 2 * 4


def test_prefetched_jobs_make_way_for_a_more_urgent_one():
    story, urgent = Story(cores=1), job("urgent", step="urgent", priority=1)
    story.submit(*many(200, "tiny", 0.01))
    story.run(1)
    assert story.holder.core.state.workers.leases > 5
    before = len(story.order())

    story.finish(urgent)

    assert story.order().index("urgent") <= before + 2


@pytest.mark.parametrize("takeover", [False, True])
def test_jobs_prefetched_behind_a_long_one_go_to_an_idle_worker(takeover):
    story, tiny = Story(cores=1, nodes=2), many(60, "tiny", 0.01)
    slow = job("slow", 100, step="tiny")
    story.submit(*tiny[:20], slow, *tiny[20:])
    story.wait_until_running(slow)

    if takeover:
        story.holder.exit()
    story.run(10)

    assert story.states(tiny) == {m.DONE}


@pytest.mark.parametrize(
    ("options", "at_once"),
    [({}, 8), ({"cores": 3}, 2), ({"memory": 300 * MIB}, 3), ({"gpus": 1}, 4), ({"gpus": 3}, 1)],
)
def test_jobs_are_packed_by_cores_memory_and_gpus(options, at_once):
    story = Story(cores=8, memory=1000 * MIB, gpus=4)

    story.finish(*many(16, "work", **options))

    assert story.most_at_once() == at_once


def test_plain_jobs_use_the_cores_that_jobs_waiting_for_a_gpu_leave():
    story, plain = Story(cores=4, gpus=1), many(6, "plain")

    story.finish(*many(3, "train", 10, gpus=1, priority=1), *plain)

    assert max(map(story.began, plain)) < 5


@pytest.mark.parametrize("options", [{"cores": 4}, {"memory": 1000 * MIB}, {"nodes": 2}])
def test_a_wide_job_is_not_starved_by_narrow_ones(options):
    story, random = Story(cores=4, nodes=2, memory=1000 * MIB), Random(0)
    narrow = [job(f"narrow{n}", random.uniform(0.5, 1.5), memory=MIB) for n in range(400)]
    wide = job("wide", **options)
    story.submit(*narrow[:20], wide, *narrow[20:])

    story.wait_until_running(wide)

    assert story.order().index("wide") < 120


@pytest.mark.parametrize(
    ("nodes", "cores"), [(1, 4), (2, 4), (4, 4), (2, 6), (4, 6), (1, 8), (2, 16)]
)
def test_a_mixed_bag_keeps_95_per_cent_of_the_cores_busy_while_work_remains(nodes, cores):
    story, random = Story(nodes=nodes, cores=cores, lease=900), Random(1)
    widths = random.choices((1, 2, 4), k=300)
    tasks = [job(f"j{n}", random.uniform(0.5, 1.5), cores=width) for n, width in enumerate(widths)]

    story.finish(*tasks)

    start, end = min(map(story.began, tasks)), max(map(story.began, tasks))
    assert story.core_seconds(start, end) / (nodes * cores * (end - start)) >= 0.95


@pytest.mark.parametrize(
    ("options", "key"),
    [
        ({"cores": 3}, "cores"),
        ({"memory": 2000 * MIB}, "memory"),
        ({"gpus": 1}, "gpus"),
        ({"nodes": 2}, "nodes"),
        ({"time": 100}, "walltime"),
    ],
)
def test_a_job_that_no_allocation_fits_is_refused_at_once_with_its_dependants(options, key):
    story, big = Story(memory=1000 * MIB, walltime=60), job("big", **options)
    later = job("later", needs=[big])

    story.finish(big, within=1)
    story.finish(later, within=1)

    for task in (big, later):
        state, detail = story.client.end_of(task)
        assert (state, story.state(task)) == (m.STRANDED, "waiting")
        assert f"allocation.{key} in cpu.toml" in detail["summary"]
    assert story.grants() == []


def test_a_multi_node_job_has_whole_nodes_of_one_allocation_to_itself():
    story, mpi = Story(nodes=2, max=1), job("mpi", 3, nodes=2, priority=1)
    story.submit(*many(600, "tiny", 0.01))
    story.run(0.5)

    story.finish(mpi)

    [attempt] = story.attempts(mpi)
    assert attempt.job.extra["nodes"][0] == attempt.node
    assert sorted(attempt.job.extra["nodes"]) == ["cpu1", "cpu2"]
    assert story.core_seconds(attempt.began, attempt.ended) == pytest.approx(3)


def test_nodes_of_different_allocations_make_no_multi_node_job():
    story, tasks = Story(nodes=3, max=2), many(4, "mpi", 3, nodes=2)

    story.finish(*tasks)

    assert story.most_at_once() == 2
    for attempt in story.promises.attempts:
        assert any(set(attempt.job.extra["nodes"]) < set(grant.nodes) for grant in story.grants())


@pytest.mark.parametrize(("seconds", "nodes"), [(1e-5, 1), (0.01, 8)])
def test_a_burst_of_jobs_is_spread_over_idle_workers_unless_they_are_tiny(seconds, nodes):
    story = Story(nodes=8, cores=1)
    story.finish(job("first", seconds, step="burst"))
    story.run(10)
    burst = many(100, "burst", seconds)

    story.finish(*burst)

    assert len({story.attempts(task)[0].node for task in burst}) == nodes


@pytest.mark.parametrize("large", [0, 1])
def test_a_job_goes_to_the_node_that_made_its_large_input(large):
    story, makers = Story(cores=1, max=2, min=2), [job("a", 30), job("b", 30)]
    makers[large].blobs = ("0" * 64,)
    reader = job("reader", needs=makers)

    story.finish(*makers, reader)

    nodes = [story.attempts(task)[0].node for task in (*makers, reader)]
    assert nodes[1 - large] != nodes[large] == nodes[2]
