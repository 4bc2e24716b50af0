import os
import subprocess
import sys
from pathlib import Path

import pytest

from pilotage.dispatch.core import workers
from pilotage.dispatch.core.graph import checking
from pilotage.dispatch.core.state.graph import Job
from pilotage.dispatch.tracing.rivals import Rivals
from pilotage.dispatch.turn import TurnRunner
from tests.simulation import edits, node
from tests.simulation.__main__ import main
from tests.simulation.scenario import play, prepare
from tests.simulation.timeline import Violation


def first_violation(play=play):
    for seed in range(2000):
        try:
            play(prepare(seed))
        except Violation as violation:
            return seed, str(violation)
    pytest.fail("No seed noticed.")


@pytest.fixture
def no_fence(monkeypatch):
    """Any report about a job is taken for a report about its current lease."""
    on_results = workers.on_results

    def trusting(state, worker, results):
        for number, _, *outcome in zip(*results, strict=True):
            if job := state.graph.jobs.get(number):
                row = results._make([value] for value in (number, job.fence, *outcome))
                on_results(state, job.worker or worker, row)
        on_results(state, worker, results)

    monkeypatch.setattr(workers, "on_results", trusting)


def test_the_promises_hold_for_some_seeds():
    assert main(["--seeds", "200"]) == 0


@pytest.mark.parametrize("seed", [4784, 5456, 11146])
def test_an_allocation_is_not_replaced_for_ever_because_one_worker_does_not_come(seed):
    play(prepare(seed))


@pytest.mark.parametrize("seed", [29631, 34142])
def test_a_reader_waits_while_its_temporary_input_is_made_again_for_another(seed):
    play(prepare(seed))


def test_a_job_that_is_cancelled_by_its_own_batch_is_counted_once():
    play(prepare(27259))


def test_a_waiting_parent_is_not_blamed_for_the_job_that_runs_on_its_cores():
    play(prepare(36173))


def test_a_parent_is_not_restarted_for_ever_because_its_children_need_larger_nodes():
    play(prepare(15551))


def test_a_silent_worker_that_loses_its_last_lease_no_longer_counts_as_limited():
    play(prepare(17526))


@pytest.mark.slow
def test_the_promises_hold_for_a_minute_of_seeds():
    assert main(["--first", "200", "--seeds", "100000", "--seconds", "60"]) == 0


def test_a_seed_tells_the_same_story_in_any_process():
    def stories(hash_seed, first, seeds):
        arguments = ["--story", "--first", str(first), "--seeds", str(seeds)]
        printed = subprocess.check_output(
            [sys.executable, "-m", "tests.simulation", *arguments],
            cwd=Path(__file__).parents[2],
            env={**os.environ, "PYTHONHASHSEED": hash_seed},
            text=True,
        )
        return printed.splitlines()[:-1]

    later = stories("1", first=5, seeds=15)

    assert len(later) > 500
    assert stories("2", first=0, seeds=20)[-len(later) :] == later


def test_a_failing_seed_prints_its_story_and_how_to_replay_it(no_fence, capsys):
    seed, violation = first_violation()

    assert main(["--first", str(seed), "--seeds", "1"]) == 1

    printed = capsys.readouterr().out
    assert "dispatcher-1 takes the hold" in printed
    assert violation in printed
    assert f"--first {seed} --seeds 1" in printed


def test_without_the_fence_a_stale_report_counts_for_a_later_attempt(no_fence):
    _, violation = first_violation()

    assert violation.startswith(("overlap", "stale"))


@pytest.mark.slow
def test_without_the_recheck_a_job_that_ran_during_an_edit_stays_stale(monkeypatch):
    note = Job.note
    monkeypatch.setattr(Job, "note", lambda job, **facts: note(job, **facts | {"recheck": None}))

    _, violation = first_violation(edits.play_pipeline)

    assert violation.startswith("stale")


def test_without_remaking_a_temporary_file_its_reader_runs_on_nothing(monkeypatch):
    monkeypatch.setattr(checking, "_remake", lambda *_: None)

    _, violation = first_violation(edits.play_pipeline)

    assert violation.startswith("stale")


def test_without_dropping_its_rivals_an_old_job_overwrites_a_new_one_s_file(monkeypatch):
    monkeypatch.setattr(Rivals, "among", lambda *_: {})

    _, violation = first_violation(edits.play_rivals)

    assert violation.startswith("stale")


def test_without_the_guard_a_hung_worker_runs_a_job_past_its_lease(monkeypatch):
    class Asleep(node.Deadline):
        def check(self, now, margin=0.0):
            return "run"

    monkeypatch.setattr(node, "Deadline", Asleep)

    _, violation = first_violation()

    assert violation.startswith("overlap")


def test_without_the_commit_before_sending_a_crash_loses_what_was_acknowledged(monkeypatch):
    def hasty_turn(runner):
        inquiries = runner._check_jobs()
        instructions = runner.core.settle()
        ledger = runner._current()
        for peer, outgoing in instructions.outgoing.items():
            runner._builder.deliver(peer, outgoing)
        messages, runner._messages = runner._messages, []
        for peer, message in messages:
            runner._edge.send(peer, message)
        for effect in instructions.effects:
            runner._edge.run(effect)
        ledger.commit()
        if inquiries:
            runner._edge.inspect(inquiries)

    monkeypatch.setattr(TurnRunner, "turn", hasty_turn)

    _, violation = first_violation()

    assert violation.startswith("lost")
