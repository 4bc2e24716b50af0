"""Pipelines and scripts on the real SLURM cluster, through every way of ending."""

import json
import shlex
import shutil
import signal
from pathlib import Path

import pytest

from tests.support.unprivileged import CHECKOUT
from tests.support.waiting import wait_until

RUN = ".pilotage/jobs"
slow = pytest.mark.slow


def site(slurm, allocation="", options=""):
    slurm.write(
        "site.toml", f'provider = "slurm"\n[allocation]\n{allocation}\n[slurm]\n{options}\n'
    )


def run(slurm, *commands):
    slurm.write("jobs.txt", "\n".join(commands))
    return slurm.pilotage("run", "jobs.txt", "--site", "site.toml")


def counts(slurm, path=RUN):
    jobs = json.loads(slurm.pilotage("status", path, "--json", check=True).stdout)["jobs"]
    return {state: count for state, count in jobs.items() if count}


def assert_nothing_queued(slurm):
    assert [each for each in slurm.squeue() if each.state != "COMPLETING"] == []
    wait_until(lambda: not slurm.squeue(), every=0.2)


def test_busy_nodes_are_a_tempfail_and_resubmit_finishes_the_work(slurm):
    theirs = slurm.occupy()
    site(slurm, 'patience = "2s"', 'submit = "salloc"\nimmediate = true')
    busy = run(slurm, "echo 1 >> ran", "echo 2 >> ran")
    assert busy.returncode == 75, busy.stderr
    assert "Requested nodes are busy" in busy.stderr
    assert counts(slurm) == {"waiting": 2}
    last = busy.stderr.splitlines()[-1]
    assert shlex.split(last) == ["pilotage", "resubmit", str(slurm.folder / RUN)]
    assert_nothing_queued(slurm)

    slurm.admin("scancel", theirs)
    site(slurm, 'patience = "2m"', 'submit = "salloc"\nimmediate = true')
    slurm.run("bash", "-c", f"cd / && {last}", check=True)
    assert sorted((slurm.folder / "ran").read_text().split()) == ["1", "2"]
    assert_nothing_queued(slurm)


@slow
def test_until_done_rides_out_a_tempfail(slurm):
    theirs = slurm.occupy()
    site(slurm, 'patience = "1s"', 'submit = "salloc"\nimmediate = true')
    assert run(slurm, "true").returncode == 75
    waiting = slurm.popen("pilotage", "resubmit", RUN, "--until-done")
    assert any("Trying again" in line for line in waiting.stderr)
    slurm.admin("scancel", theirs)
    assert waiting.wait(120) == 0
    assert counts(slurm) == {"done": 1}


@slow
@pytest.mark.parametrize("submit", ["sbatch", "salloc"])
def test_a_job_that_exits_1_has_failed_whatever_it_prints(slurm, submit):
    site(slurm, options=f'submit = "{submit}"')
    done = run(
        slurm,
        "echo 1 >> ran; exit 1",
        "echo 2 >> ran; echo 'salloc: error: Requested nodes are busy' >&2; exit 1",
    )
    assert done.returncode == 1, done.stderr
    assert sorted((slurm.folder / "ran").read_text().split()) == ["1", "2"]
    assert counts(slurm) == {"failed": 2}
    assert_nothing_queued(slurm)


@slow
@pytest.mark.parametrize(
    ("allocation", "options", "key"),
    [("", 'partition = "mian"', "slurm.partition"), ('walltime = "2h"', "", "allocation.walltime")],
)
def test_a_request_that_can_never_be_met_is_a_site_error(slurm, allocation, options, key):
    slurm.admin("scontrol", "update", "PartitionName=main", "MaxTime=30")
    site(slurm, allocation, options)
    done = run(slurm, "true")
    assert done.returncode == 78, done.stderr
    assert key in done.stderr
    assert counts(slurm) == {"waiting": 1}
    assert_nothing_queued(slurm)


@slow
@pytest.mark.slurm(MessageTimeout=2)
def test_a_stopped_controller_is_a_tempfail(slurm):
    site(slurm, 'patience = "1s"')
    slurm.fault("stop-controller")
    done = run(slurm, "true")
    assert done.returncode == 75, done.stderr
    assert "Unable to contact slurm controller" in done.stderr
    assert counts(slurm) == {"waiting": 1}
    slurm.fault("start-controller")
    assert_nothing_queued(slurm)


@slow
def test_a_queued_run_says_why_and_ctrl_c_gives_its_allocation_back(slurm):
    slurm.occupy()
    site(slurm)
    slurm.write("jobs.txt", "true")
    driver = slurm.popen("pilotage", "run", "jobs.txt", "--site", "site.toml")
    wait_until(slurm.squeue, every=0.2)
    wait_until(lambda: "Resources" in slurm.pilotage("why", RUN, host="login2").stdout)
    driver.send_signal(signal.SIGINT)
    assert driver.wait(60) == 130
    assert_nothing_queued(slurm)


@slow
@pytest.mark.skipif(
    not (
        all(map(shutil.which, ["bowtie2", "samtools", "bcftools"]))
        and Path("/usr/share/doc/bowtie2/examples/reads/reads_1.fq.gz").exists()
    ),
    reason="needs bowtie2, bowtie2-examples, samtools and bcftools",
)
def test_variant_calling_gives_what_the_tools_give_by_hand(slurm):
    site(slurm, "nodes = 2\ncores = 1")
    slurm.write("pipeline.toml", (CHECKOUT / "examples/variant-calling/pipeline.toml").read_text())
    command = ["run", "pipeline.toml", "--site", "site.toml"]
    assert "20 ran" in slurm.pilotage(*command, check=True).stderr
    assert (slurm.folder / "summary.txt").read_text() == "reads 10000\naligned 9404\nvariants 90\n"
    nodes = """
        from pilotage.ledger.directory import find
        from pilotage.ledger.reader import Reader
        jobs = Reader(find(".pilotage/pipeline").layout).items("jobs", step="align")
        print(*sorted({job["node"] for job in jobs}))
    """
    assert slurm.python(nodes, check=True).stdout == "n1 n2\n"
    assert_nothing_queued(slurm)

    allocations = len(slurm.squeue(ended=True))
    assert "0 ran, 20 reused" in slurm.pilotage(*command, check=True).stderr
    assert len(slurm.squeue(ended=True)) <= allocations


@slow
def test_a_script_gets_every_result_of_22400_calls(slurm):
    site(slurm, "nodes = 2\ncores = 2")
    script = """
        import time
        import pilotage

        began = time.monotonic()
        with pilotage.Executor("site.toml", run="sweep") as pool:
            pool.submit(int).result()
            ready = time.monotonic()
            futures = [pool.submit(lambda n: n * n, n) for n in range(22_400)]
            assert [future.result() for future in futures] == [n * n for n in range(22_400)]
            rate = 22_400 / (time.monotonic() - ready)
        print(f"{rate:.0f} calls a second; {time.monotonic() - began:.1f} s with start and end")
    """
    print(slurm.python(script, check=True).stdout)
    assert counts(slurm, "sweep") == {"done": 22_401}
    assert_nothing_queued(slurm)


@slow
@pytest.mark.parametrize("submit", ["sbatch", "salloc"])
def test_awkward_names_stay_text(slurm, submit):
    folder = "-my 'runs' \"100%j\" $(touch oops)"
    names = ["a b", "it's", '"q"', "%j", "$(touch oops)", "-n", "[x]*"]
    for name in names:
        slurm.write(f"{folder}/{name}.in", name)
    slurm.write(
        f"{folder}/p.toml",
        """
        [steps.copy]
        foreach = "*.in"
        run = 'cp -- "$item" "$stem.out"'
        inputs = ["$item"]
        outputs = ["$stem.out"]
        """,
    )
    site(slurm, options=f'submit = "{submit}"')
    command = ["run", "--site=site.toml", f"--run={folder}/run", "--", f"{folder}/p.toml"]
    slurm.pilotage(*command, check=True)
    assert [(slurm.folder / folder / f"{name}.out").read_text() for name in names] == names
    assert "0 ran, 7 reused" in slurm.pilotage(*command, check=True).stderr
    assert not list(slurm.folder.rglob("oops"))
    assert_nothing_queued(slurm)


@slow
def test_eight_drivers_on_two_hosts_run_each_job_once(slurm):
    site(slurm, "cores = 2\nmax = 1")
    slurm.write(
        "jobs.toml",
        """
        [steps.split]
        run = 'echo split >> ran; touch {1..6}.txt'
        [steps.copy]
        after = "split"
        foreach = "*.txt"
        run = 'echo "$item" >> ran; cp "$item" "$stem.copy.txt"'
        inputs = ["*.txt"]
        outputs = ["$stem.copy.txt"]
        """,
    )
    command = ["pilotage", "run", "jobs.toml", "--site", "site.toml"]
    drivers = [slurm.popen(*command, host=host) for host in ["submit", "login2"] * 4]
    said = [driver.communicate()[1] for driver in drivers]
    assert [driver.returncode for driver in drivers] == [0] * 8, said
    ran = sorted((slurm.folder / "ran").read_text().split())
    assert ran == [*(f"{n}.txt" for n in range(1, 7)), "split"]
    assert_nothing_queued(slurm)
