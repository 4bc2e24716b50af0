"""Jobs that each have a shape of their own."""

import pytest

from pilotage.wire import messages as m
from tests.dispatch.core.stories import MIB, Story, job, many
from tests.simulation.world import make_site


@pytest.mark.parametrize(
    "option",
    [lambda n: {"time": 600.0 + n}, lambda n: {"memory": MIB + n}, lambda n: {"step": f"f{n}"}],
    ids=["time", "memory", "name"],
)
def test_they_share_a_few_queues_and_are_prefetched(option):
    story, tasks = Story(), [job(f"t{n}", 0.001, **option(n)) for n in range(400)]
    story.submit(*tasks)
    story.wait_for(story.order)
    state = story.holder.core.state

    assert len(state.queues.ready) < 40
    story.wait_for(lambda: state.workers.leases > 20)
    story.finish()
    assert story.states(tasks) == {m.DONE}


def test_each_is_packed_by_its_exact_memory():
    story = Story(cores=8, memory=1000 * MIB)
    tasks = [job(f"t{n}", memory=300 * MIB + n) for n in range(90)]

    story.finish(*tasks)

    assert story.most_at_once() == 3
    assert story.now < 32


def test_only_those_that_fit_no_node_are_stranded_and_each_is_told_its_own_need():
    story = Story(memory=700 * MIB)
    tasks = {n: job(f"t{n}", 0.1, memory=n * MIB) for n in range(720, 600, -1)}

    story.finish(*many(40, "first"), *tasks.values())

    ends = {n: story.client.end_of(task) for n, task in tasks.items()}
    assert {n for n, (end, _) in ends.items() if end != m.DONE} == set(range(701, 721))
    assert all(f"needs {n} MiB" in ends[n][1]["summary"] for n in range(701, 721))


def test_those_that_fit_only_the_larger_site_get_an_allocation_there():
    story = Story(make_site("small", memory=600 * MIB), make_site("large", memory=900 * MIB))
    tasks = [job(f"t{n}", 0.1, memory=n * MIB) for n in range(520, 620)]

    story.finish(*tasks)

    assert story.states(tasks) == {m.DONE}


def test_jobs_that_all_fail_at_once_are_prefetched_too():
    story = Story()

    story.submit(*many(300, "bug", 0.001, ends=(m.FAILED,)))

    assert story.run(2, lambda: story.holder and story.holder.core.state.workers.leases > 20)
