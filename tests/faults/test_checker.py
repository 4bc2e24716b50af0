"""The checker that the other tests rely on can fail."""

import signal

import pytest

from tests.support.executions import Executions
from tests.support.waiting import wait_until


def start(local, jobs, name):
    count = len(jobs.all())
    process = local.popen(*jobs.command(name, "gate").split())
    wait_until(lambda: len(jobs.all()) > count)
    return process


def test_two_executions_at_once_are_an_overlap(local):
    jobs = Executions(local)
    both = [start(local, jobs, "a"), start(local, jobs, "a"), start(local, jobs, "b")]
    jobs.open()
    assert [process.wait() for process in both] == [0, 0, 0]

    assert [(x.pid, y.pid) for x, y in jobs.overlaps()] == [(both[0].pid, both[1].pid)]
    with pytest.raises(AssertionError):
        jobs.assert_ran_once("ab")
    with pytest.raises(AssertionError):
        jobs.assert_finished_without_overlap("ab")


@pytest.mark.parametrize("killed_first", [True, False])
def test_an_execution_that_leaves_no_end_lasts_until_it_dies(local, killed_first):
    jobs = Executions(local)
    first = start(local, jobs, "a")
    first.send_signal(signal.SIGSTOP)
    if killed_first:
        first.kill()
        first.wait()
    second = start(local, jobs, "a")
    first.kill()
    jobs.open()
    second.wait()

    assert (jobs.starts(), jobs.ends()) == ({"a": 2}, {"a": 1})
    assert bool(jobs.overlaps()) != killed_first
