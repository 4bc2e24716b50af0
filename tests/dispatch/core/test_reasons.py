"""The core says why each job waits."""

import pytest

from pilotage.dispatch.core.reasons import waits
from pilotage.wire import messages as m
from tests.dispatch.core.stories import MIB, Story, job, many


@pytest.mark.parametrize(
    ("keys", "options", "said"),
    [
        ({"max": 0}, {}, 'has no worker. Site "cpu" has allocation.max = 0, so add a worker'),
        ({}, {}, 'no cores to spare. Site "cpu" is at its limit: raise allocation.max'),
        ({"memory": 100 * MIB}, {"memory": 80 * MIB}, "no memory to spare"),
        ({"gpus": 1}, {"gpus": 1}, "no GPUs or memory to spare"),
        ({}, {"at_once": 1}, "at_once is 1, and that many are running"),
        ({"max_workers": 1}, {}, "max_workers is 1, and that many are running"),
    ],
)
def test_the_reason_is_the_one_that_holds(keys, options, said):
    story = Story(**keys)
    story.submit(*many(5, "work", 100, **options))
    story.run(3)
    state = story.holder.core.state

    [line], [of_last] = waits(state), waits(state, job=5)

    assert line.startswith(f"{5 - len(story.order())} jobs of work wait because")
    assert said in line and said in of_last


def test_a_running_job_and_one_that_waits_for_it_get_no_reason():
    story, first = Story(), job("first", 100)
    story.submit(first, job("second", needs=[first]))
    story.run(3)

    assert waits(story.holder.core.state) == waits(story.holder.core.state, job=1) == []


def test_queued_allocations_and_pauses_are_told_apart():
    story = Story(cores=1, max=2)
    story.submit(job("later", 0.01, step="later", ends=(m.TEMPFAIL,)))
    story.run(20)
    story.scheduler.queue_wait = 100
    story.submit(*many(2, "work", 100))
    story.run(1)

    said = "\n".join(waits(story.holder.core.state))

    assert "1 job of later waits because an attempt asked to be tried again later" in said
    assert 'Site "cpu" has been asked for 1 more allocation.' in said
