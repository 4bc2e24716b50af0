"""Nodes that the user already has."""

import shlex

import pytest

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("outer", ["sbatch", "salloc"])
def test_inside_an_allocation_its_nodes_are_used_and_no_other_is_asked_for(trial, outer):
    trial.site(slurm={"submit": "inside"})
    inner = f"{shlex.join(trial.listed(8))} && squeue -h -o %T > afterwards"
    shape = ["--nodes=2", "--ntasks-per-node=2"]
    how = ["--output=outer.log", f"--wrap={inner}"] if outer == "sbatch" else ["sh", "-c", inner]
    trial.start([outer, *shape, *how])

    trial.outlast(trial.started(4), 1)
    assert sorted(each.node for each in trial.jobs.all()) == ["n1", "n1", "n2", "n2"]
    trial.jobs.open()
    trial.wait_for_file("afterwards")
    trial.wait(lambda: not trial.runner.squeue(), every=0.3)

    trial.jobs.assert_ran_once(range(8))
    assert (trial.folder / "afterwards").read_text() == "RUNNING\n"
    assert [each.state for each in trial.runner.squeue(ended=True)] == ["COMPLETED"]


def test_a_machine_added_by_hand_does_the_work_that_waits_in_the_queue(trial):
    trial.runner.occupy()
    command = trial.start(trial.listed(4))
    trial.wait(trial.runner.squeue, every=0.3)

    worker = trial.start(["pilotage", "worker", "run", "--cores", 3], host="login2")
    trial.started(3)
    trial.jobs.open()
    command.finish()
    worker.finish()

    trial.jobs.assert_ran_once(range(4))
    assert {each.node for each in trial.jobs.all()} == {"login2"}
    trial.assert_queue_is_empty()
