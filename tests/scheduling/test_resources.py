import os
import re
import time

import pytest

import pilotage

pytestmark = pytest.mark.slow

RUN = ["pilotage", "run", "pipeline.toml", "--site", "site.toml", "--run", "run"]


def at_once(executions):
    """For each execution, those that ran as it started, itself included."""
    return [
        [other for other in executions if other.first_line <= each.first_line <= other.last_line]
        for each in executions
    ]


def test_jobs_are_packed_into_what_slurm_grants_with_their_own_gpus_and_threads(trial):
    # The site names no cores, so only SLURM says that there are four.
    trial.site(allocation={"memory": "1GB", "gpus": 2}, slurm={"exclusive": True})
    steps = {"plain": "", "wide": "cores = 2", "large": 'memory = "300MB"', "gpu": "gpus = 1"}
    fitting = {"plain": 4, "wide": 2, "large": 3, "gpu": 2}
    seen = "$OMP_NUM_THREADS.$OPENBLAS_NUM_THREADS.$MKL_NUM_THREADS:$CUDA_VISIBLE_DEVICES"
    pipeline = [
        f"[steps.{step}]\n{needs}\nafter = {list(steps)[:index]}\nforeach = {{range = [1, 5]}}\n"
        f"run = '{trial.jobs.command(f'{step}:$item:{seen}', step)}'"
        for index, (step, needs) in enumerate(steps.items())
    ]
    trial.runner.write("pipeline.toml", "\n".join(pipeline))

    def executions(step):
        return [each for each in trial.jobs.all() if each.name.startswith(step)]

    command = trial.start(RUN)
    for step, count in fitting.items():
        trial.wait(lambda: len(executions(step)) >= count)  # noqa: B023
        trial.outlast(executions(step), 1)
        trial.jobs.open(step)
    command.finish()

    assert {step: max(map(len, at_once(executions(step)))) for step in steps} == fitting
    assert {step: {each.name.split(":", 2)[2] for each in executions(step)} for step in steps} == {
        "plain": {"1.1.1:"},
        "wide": {"2.2.2:"},
        "large": {"1.1.1:"},
        "gpu": {"1.1.1:0", "1.1.1:1"},
    }
    for together in at_once(executions("gpu")):
        assert len({each.name[-1] for each in together}) == len(together)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_with_affinity_each_job_has_cores_of_its_own(here):
    here.site(allocation={"cores": 2}, worker={"affinity": True})
    with pilotage.Executor("site.toml") as pool:
        for name in "ab":
            pool.shell(here.jobs.command(name, "gate"))
        try:
            one, other = (os.sched_getaffinity(each.pid) for each in here.started(2))
        finally:
            here.jobs.open()
        wide = pool.options(cores=2).submit(os.sched_getaffinity, 0).result()
    assert len(one) == len(other) == 1
    assert one | other == wide
    assert len(wide) == 2


def test_a_worker_keeps_to_its_cpu_mask(here):
    command = here.start(["taskset", "-c", min(os.sched_getaffinity(0)), *here.listed(["true"])])
    command.finish()
    assert [worker["cores"] for worker in here.recorded("workers")] == [1]


@pytest.mark.parametrize(
    ("needs", "key"),
    [
        ("cores = 3", "cores"),
        ('memory = "2GB"', "memory"),
        ("gpus = 1", "gpus"),
        ("nodes = 2", "nodes"),
        ('time = "11m"', "walltime"),
    ],
)
def test_a_job_that_fits_no_allocation_is_refused_before_slurm_is_asked(trial, needs, key):
    trial.site(allocation={"cores": 2, "memory": "1GB", "walltime": "10m"})
    trial.runner.write("pipeline.toml", f'[steps.huge]\nrun = "true"\n{needs}')
    assert f"Raise allocation.{key} in" in trial.start(RUN).finish(78)
    assert trial.runner.squeue(ended=True) == []


def test_a_job_past_its_own_limit_fails_with_its_peak_and_spares_its_neighbour(here):
    def hold(mebibytes):
        held = b"x" * (mebibytes << 20)
        time.sleep(600)
        return held

    here.site(allocation={"cores": 2, "memory": "1GB"})
    with pilotage.Executor("site.toml") as pool:
        pool.shell(here.jobs.command("neighbour", "gate"))
        try:
            here.started(1)
            large = pool.options(memory="100MB").submit(hold, 200).exception(60)
            long = pool.options(time="2s").submit(hold, 1).exception(60)
        finally:
            here.jobs.open()

    assert "memory limit of 100" in str(large)
    assert 100 < float(re.search(r"peak memory was ([\d.]+) MiB", str(large.__cause__))[1]) < 300
    assert "time limit of 2" in str(long)
    assert "peak memory was" in str(long.__cause__)
    here.jobs.assert_ran_once(["neighbour"])


def test_retries_double_a_jobs_memory_up_to_what_an_allocation_has(here):
    def hold(mebibytes):
        job = pilotage.context()
        with open(f"limits-{mebibytes}", "a") as limits:
            print(job.memory >> 20, file=limits)
        held = b"x" * (mebibytes << 20)
        time.sleep(600 if len(held) > job.memory else 0)
        return job.attempt

    here.site(allocation={"cores": 1, "memory": "300MB"})
    with pilotage.Executor("site.toml") as pool:
        growing = pool.options(memory="100MB", retries=3)
        assert growing.submit(hold, 120).result() == 2
        with pytest.raises(pilotage.JobError, match="memory limit of 300"):
            growing.submit(hold, 320).result()
    assert (here.folder / "limits-120").read_text().split() == ["100", "200"]
    assert (here.folder / "limits-320").read_text().split() == ["100", "200", "300", "300"]
