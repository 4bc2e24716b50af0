"""Ranged sites on real schedulers: holes are taken, bills follow the work, and GPUs are spared."""

import pytest

from tests.support.executions import Executions
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

RUN = ("run", "pipeline.toml", "--run", "run")
RANGED = 'provider = "slurm"\n[allocation]\ncores = [1, 4]\nwalltime = ["1m", "1h"]\nmax = 8\n'


def test_short_jobs_run_in_the_hole_ahead_of_a_large_job(slurm):
    other = ["sbatch", "--parsable", "--exclusive", "-o/dev/null", "--wrap=sleep 9999"]
    slurm.admin(*other, "--nodelist=n2", "--time=6")
    large = slurm.admin(*other, "--nodes=2", "--time=60").strip()
    jobs = Executions(slurm)
    step = f"[steps.short]\nforeach = {{range = [1, 24]}}\nrun = '{jobs.command('$item')}'"
    slurm.write("pipeline.toml", step)
    slurm.write("site.toml", RANGED)

    slurm.pilotage(*RUN, "--site", "site.toml", check=True)

    jobs.assert_ran_once(range(1, 25))
    assert slurm.admin("squeue", "-h", "-o%T", "-j", large) == "PENDING\n"


@pytest.mark.slurm(nodes=4)
def test_the_narrow_steps_of_a_pipeline_are_not_billed_as_its_wide_one(slurm):
    jobs = Executions(slurm)
    slurm.write(
        "pipeline.toml",
        f"""
        [steps.first]
        run = '{jobs.command("first", "first-gate")}'
        [steps.wide]
        after = ["first"]
        foreach = {{range = [1, 16]}}
        run = '{jobs.command("$item", "wide-gate")}'
        [steps.last]
        after = ["wide"]
        run = '{jobs.command("last", "last-gate")}'
        """,
    )
    slurm.write("site.toml", RANGED + 'idle = "30m"')
    running = slurm.popen("pilotage", *RUN, "--site", "site.toml")

    def cores():
        return sum(map(int, slurm.admin("squeue", "-h", "-tR", "-o%C").split()))

    for gate, started, most in (("first", 1, 1), ("wide", 17, 16), ("last", 18, 4)):
        wait_until(
            lambda started=started, most=most: len(jobs.all()) == started and cores() <= most,
            every=0.5,
            explain=lambda: (jobs.all(), cores(), slurm.logs()),
        )
        jobs.open(f"{gate}-gate")

    running.communicate(timeout=60)
    assert running.returncode == 0
    jobs.assert_ran_once(["first", *range(1, 17), "last"])


def test_a_gpu_allocation_runs_its_gpu_job_first_and_one_job_takes_one_allocation(slurm):
    for name, keys in (("cpu", "cores = 1"), ("gpu", "cores = 2\ngpus = 1")):
        node = {"cpu": "n1", "gpu": "n2"}[name]
        slurm.write(
            f"{name}.toml", f'provider = "slurm"\nslurm.nodelist = "{node}"\n[allocation]\n{keys}'
        )
    jobs = Executions(slurm)
    sites = ("--site", "cpu.toml", "--site", "gpu.toml")
    slurm.write("one.txt", "true")
    slurm.pilotage("run", "one.txt", *sites, check=True)
    assert [allocation.nodes for allocation in slurm.squeue(ended=True)] == ["n1"]

    slurm.write(
        "pipeline.toml",
        f"""
        [steps.plain]
        foreach = {{range = [1, 20]}}
        run = '{jobs.command("$item", "trained")}'
        [steps.train]
        gpus = 1
        run = '{jobs.command("train")} && touch trained'
        """,
    )
    slurm.pilotage(*RUN, *sites, check=True, timeout=60)

    jobs.assert_ran_once([*range(1, 21), "train"])


@pytest.mark.htcondor(nodes=1)
def test_htcondor_slots_are_sized_to_the_jobs(htcondor):
    ranges = 'cores = [1, 4]\nmemory = ["256MB", "3GB"]\npoll = "2s"'
    htcondor.write("site.toml", f'provider = "htcondor"\n[allocation]\n{ranges}')
    htcondor.write("pipeline.toml", '[steps.one]\ncores = 2\nmemory = "1GB"\nrun = "true"')

    htcondor.pilotage(*RUN, "--site", "site.toml", check=True)

    [ad] = htcondor.queue() or htcondor.queue(ended=True)
    assert ad["RequestCpus"] == 2 and 1024 <= ad["RequestMemory"] < 2048
