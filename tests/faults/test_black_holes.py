"""Nodes that fail every job, sites that start no worker, and jobs that kill their worker."""

import pytest

pytestmark = pytest.mark.slow

BROKEN_ON_N1 = """
    import os, sys, pilotage, executions

    def setup():
        if os.uname().nodename == "n1":
            raise RuntimeError("no licence on this node")

    broken = sys.argv[1]
    site, run = os.path.abspath("site.toml"), os.path.abspath("run")
    os.chdir("project/work")
    with pilotage.Executor(site, run=run, setup=setup if broken == "setup" else None) as pool:
        gates = ["first"] * 4 + ["gate"] * 12
        if broken == "setup":
            futures = [pool.submit(executions.execute, *job) for job in enumerate(gates)]
        else:
            futures = [pool.shell(f"./job {n} {gate}") for n, gate in enumerate(gates)]
        for future in futures:
            future.result()
"""


@pytest.mark.slurm(nodes=3)
@pytest.mark.parametrize("broken", ["setup", "directory", "program"])
def test_a_black_hole_is_benched_and_excluded_and_loses_no_job(trial, slurm, broken):
    trial.site(allocation={"max": 2})
    trial.replace("sbatch", 'echo "$*" >>asked; exec $real "$@"')
    slurm.write("project/work/job", f"#!/bin/sh\nexec {trial.jobs.command('$@')}").chmod(0o755)
    if broken != "setup":
        hidden = trial.folder / ("project" if broken == "directory" else "project/work")
        slurmd = (slurm.directory / "run/n1.pid").read_text().strip()
        hide = 'mount --make-rslave / && mount -t tmpfs none "$0"'
        slurm.admin("nsenter", "--mount", "--target", slurmd, "sh", "-c", hide, hidden)

    script = trial.start([*slurm.script(BROKEN_ON_N1), broken])
    trial.started(1)
    # A node is benched once a job that failed there has succeeded elsewhere.
    trial.wait(lambda: any(each["node"] == "n1" for each in trial.recorded("attempts")), every=0.5)
    trial.jobs.open("first")
    trial.wait(lambda: {each.node for each in trial.jobs.all()} == {"n2", "n3"})
    trial.jobs.open()

    assert "Node n1 is benched" in script.finish(0)
    assert "--exclude=n1" in (trial.folder / "asked").read_text().splitlines()[-1]
    trial.jobs.assert_ran_once(range(16))
    trial.assert_done_once(16)
    trial.assert_queue_is_empty()


@pytest.mark.slurm(nodes=2)
def test_jobs_that_exit_1_on_one_node_alone_are_finished_by_the_other(trial):
    broken = "[[ $SLURMD_NODENAME != n1 ]] || export SCRATCH=/proc/scratch"
    trial.site(allocation={"nodes": 2, "cores": 1}, worker={"init": broken})
    source = """
        import pilotage

        with pilotage.Executor("site.toml", run="run") as pool:
            command = 'touch "${SCRATCH:-.}/%d" || exit 1; sleep 0.2'
            for future in [pool.shell(command % number) for number in range(20)]:
                future.result()
    """

    said = trial.start(trial.runner.script(source)).finish(0)

    assert "Node n1 is benched" in said
    trial.assert_done_once(20)
    trial.assert_queue_is_empty()


@pytest.mark.slurm(nodes=2)
def test_a_node_where_workers_die_at_their_start_is_not_asked_for_again(trial, slurm):
    trial.site(allocation={"cores": 1}, worker={"init": "[[ $SLURMD_NODENAME != n1 ]]"})
    trial.jobs.open()

    said = trial.start(trial.listed(1)).finish(0)

    assert "Node n1 is benched" in said
    assert len(slurm.squeue(ended=True)) == 2
    trial.assert_queue_is_empty()


def test_a_setup_that_fails_everywhere_raises_a_setup_error_with_its_traceback(trial):
    trial.site(allocation={"nodes": 2})
    source = """
        import traceback, pilotage, executions

        def load_the_model():
            raise RuntimeError("no licence anywhere")

        with pilotage.Executor("site.toml", run="run", setup=load_the_model) as pool:
            for future in [pool.submit(executions.execute, name) for name in range(6)]:
                try:
                    future.result()
                except pilotage.SetupError:
                    print("caught", repr(traceback.format_exc()))
    """

    said = trial.start(trial.runner.script(source)).finish(0)

    caught = [line for line in said.splitlines() if line.startswith("caught")]
    assert len(caught) == 6
    assert all("in load_the_model" in each and "no licence anywhere" in each for each in caught)
    assert "benched" not in said
    trial.jobs.assert_ran_once([])
    trial.assert_queue_is_empty()


@pytest.mark.parametrize(
    "worker",
    [{"init": "echo the last words; false"}, {"init": "echo the last words; sleep 999"}],
    ids=["they exit", "they hang"],
)
def test_workers_that_never_start_end_in_a_site_error_with_their_log(trial, slurm, worker):
    trial.site(worker={"startup": "5s", **worker})

    said = trial.start(trial.listed(2)).finish(78)

    assert "the last words" in said.partition("Site error")[2]
    assert len(slurm.squeue(ended=True)) == 3
    assert [job["state"] for job in trial.recorded("jobs")] == ["waiting"] * 2
    trial.jobs.assert_ran_once([])
    trial.assert_queue_is_empty()


@pytest.mark.parametrize("victims", ["agent", "guard", "both"])
def test_a_job_that_kills_its_worker_fails_alone(trial, slurm, victims):
    trial.site(allocation={"cores": 3}, worker={"lease": "10s"})
    source = """
        import os, sys, time, psutil, pilotage, executions

        def kill_the_worker():
            while open("executions.records").read().count("start") < 3:
                time.sleep(0.1)
            family = [psutil.Process(), *psutil.Process().parents()]
            *_, agent, guard = (p for p in family if "worker.zip" in "".join(p.cmdline()[:2]))
            if victims == "both":
                assert os.getpgid(agent.pid) == guard.pid
                os.killpg(guard.pid, 9)  # At once, or the second might report the first's death.
            else:
                {"agent": agent, "guard": guard}[victims].kill()
            time.sleep(999)

        def neighbour(name):
            return executions.execute(name, "never" if pilotage.context().attempt == 1 else None)

        victims = sys.argv[1]
        with pilotage.Executor("site.toml", run="run") as pool:
            killer = pool.submit(executions.execute, "killer", body=kill_the_worker)
            assert list(pool.map(neighbour, "ab")) == ["a", "b"]
            print("the killer:", repr(killer.exception()))
    """

    said = trial.start([*slurm.script(source), victims]).finish(0, timeout=140)

    assert "the killer: JobError" in said and "took down 3 workers" in said
    assert trial.jobs.starts() == {"killer": 4, "a": 2, "b": 2}
    assert trial.jobs.ends() == {"a": 1, "b": 1}
    assert not trial.jobs.overlaps()
    trial.assert_queue_is_empty()
