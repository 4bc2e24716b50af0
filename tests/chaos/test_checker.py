"""Each figure rises when its promise is broken."""

import json
import time

import pytest

from tests.chaos import checker
from tests.support.executions import Executions
from tests.support.waiting import wait_until


@pytest.fixture
def jobs(local):
    return Executions(local)


@pytest.fixture
def execute(local, jobs):
    return lambda name: local.run("bash", "-c", jobs.command(name), check=True)


def answer(value="0/1"):
    return {"name": "0", "at": time.monotonic(), "value": value}


def broken(jobs, answers, allocations=()):
    figures = checker.check([0], jobs, answers, allocations).figures()
    return {name: count for name, count in figures.items() if count}


def test_a_job_may_run_again_until_it_has_a_result_and_give_that_often(jobs, execute):
    execute(0)
    execute(0)
    assert broken(jobs, [answer("0/2"), answer("0/2")]) == {}


def test_two_attempts_at_once_are_counted(local, jobs, execute):
    local.popen("bash", "-c", jobs.command(0, "gate"))
    wait_until(jobs.all)
    execute(0)
    assert broken(jobs, [answer()]) == {"overlapping attempts": 1}


def test_a_failure_counts_even_if_a_later_script_gets_a_result(jobs, execute):
    execute(0)
    failure = {"name": "0", "at": 0, "error": "JobError()"}
    assert broken(jobs, [failure, answer()]) == {"false failures": 1}


@pytest.mark.parametrize("values", [[], ["7/1"], ["0/1", "0/2"]])
def test_a_missing_foreign_or_changed_result_is_lost(jobs, execute, values):
    execute(0)
    assert broken(jobs, list(map(answer, values))) == {"lost results": 1}


def test_the_result_of_an_attempt_that_never_ended_is_no_result(local, jobs):
    local.popen("bash", "-c", jobs.command(0, "gate"))
    wait_until(jobs.all)
    assert broken(jobs, [answer()]) == {"lost results": 1}


def test_a_job_that_runs_again_after_its_result_had_lost_it(jobs, execute):
    execute(0)
    answers = [answer()]
    execute(0)
    assert broken(jobs, answers) == {"lost results": 1}


def test_an_allocation_that_is_left_is_a_leak(jobs, execute):
    execute(0)
    assert broken(jobs, [answer()], ["17"]) == {"leaked allocations": 1}


def test_a_line_that_a_kill_cut_short_hides_no_other(local):
    whole = answer()
    line = json.dumps(whole)
    path = local.write("answers", f"{line[:20]}{line}\n{line[:9]}")
    assert checker.read_answers(path) == [whole]
