from collections import Counter

import pytest

pytestmark = pytest.mark.slow


def await_queue(trial, **states):
    def matches():
        return Counter(each.state for each in trial.runner.squeue()) == Counter(states)

    trial.wait(matches, every=0.3)


def test_allocations_follow_the_work_up_to_max_and_back_down_to_min(trial):
    limits = {"cores": 1, "min": 1, "max": 4, "idle": "2s"}
    trial.site(allocation=limits, slurm={"options": ["--mem=3000"]})  # One fits on each node.
    trial.runner.pilotage("dispatch", "run", "--site", "site.toml", check=True)
    await_queue(trial, RUNNING=1)

    command = trial.start(trial.listed(8))
    trial.started(2)
    await_queue(trial, RUNNING=2, PENDING=2)
    trial.runner.admin("scontrol", "update", "PartitionName=main", "State=DOWN")  # None may start.
    trial.jobs.open()
    command.finish()
    trial.jobs.assert_ran_once(range(8))

    await_queue(trial, RUNNING=1)
    history = trial.runner.squeue(ended=True)
    assert [each.state for each in history if not each.nodes] == ["CANCELLED"] * 2
    assert len(history) == 4
    trial.runner.pilotage("dispatch", "run", "--stop", check=True)
    trial.assert_queue_is_empty()


@pytest.mark.slurm(accounting=True)
def test_a_submit_limit_is_learned_from_one_refusal(trial):
    slurm = trial.runner
    slurm.admin("sacctmgr", "-i", "modify", "user", "nobody", "set", "MaxSubmitJobs=2")
    trial.wait(lambda: "MaxSubmitJobs=2" in slurm.admin("scontrol", "show", "assoc_mgr"))
    trial.replace("sbatch", 'echo >> submissions; exec $real "$@"')
    trial.site(allocation={"cores": 1, "max": 6})

    command = trial.start(trial.listed(6))
    running = trial.started(2)
    trial.wait(lambda: "AssocMaxSubmitJobLimit" in command.output)
    trial.outlast(running, 8)  # Plain backoff would have asked three more times.
    assert (trial.folder / "submissions").read_text() == "\n" * 3
    trial.jobs.open()
    command.finish()
    trial.jobs.assert_ran_once(range(6))


def test_a_gpu_site_is_asked_only_once_a_job_needs_a_gpu(trial):
    trial.site("cpu.toml", allocation={"cores": 1}, slurm={"partition": "main", "nodelist": "n1"})
    gpu = {"partition": "high", "nodelist": "n2"}
    trial.site("gpu.toml", allocation={"cores": 1, "gpus": 1}, slurm=gpu)
    trial.runner.write(
        "pipeline.toml",
        f"""
        [steps.prepare]
        foreach = [1, 2, 3]
        run = '{trial.jobs.command("prepare-$item", "gate")}'
        [steps.train]
        after = ["prepare"]
        gpus = 1
        run = '{trial.jobs.command("train-on-$CUDA_VISIBLE_DEVICES")}'
        """,
    )
    command = trial.start(
        ["pilotage", "run", "pipeline.toml", "--site=cpu.toml", "--site=gpu.toml"]
    )
    trial.outlast(trial.started(1), 2)
    assert [each.nodes for each in trial.runner.squeue(ended=True)] == ["n1"]
    trial.jobs.open()
    command.finish()
    assert {each.name: each.node for each in trial.jobs.all()} == {
        **{f"prepare-{item}": "n1" for item in (1, 2, 3)},
        "train-on-0": "n2",
    }
    assert len(trial.runner.squeue(ended=True)) == 2
