import shutil

import pytest

pytestmark = [pytest.mark.slurm, pytest.mark.slow]

PROGRAM = """
#include <mpi.h>
#include <stdio.h>
int main(int argc, char **argv) {
    int rank, sum;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("%d\\n", sum);
    return MPI_Finalize();
}
"""
SCRIPT = """
import sys, pilotage
with pilotage.Executor("site.toml") as pool:
    print(pool.options(nodes=2, cores=2, time="40s").shell(sys.argv[1]).result().stdout)
"""


def launch(slurm, launcher, command):
    site = (
        f'provider = "slurm"\n[allocation]\nnodes = 2\ncores = 2\n[worker]\nlauncher = "{launcher}"'
    )
    slurm.write("site.toml", site)
    done = slurm.python(SCRIPT, command, check=False)
    assert done.returncode == 0, done.stderr + slurm.logs()
    return sorted(done.stdout.split())


def test_the_launch_prefix_starts_a_task_on_each_core_beside_the_workers(slurm):
    assert launch(slurm, "srun", "$PILOTAGE_LAUNCH hostname") == ["n1", "n1", "n2", "n2"]


@pytest.mark.skipif(not shutil.which("mpicc"), reason="no MPI compiler")
def test_an_mpi_program_spans_two_nodes(slurm):
    slurm.write("sum.c", PROGRAM)
    command = "mpicc sum.c -o sum; $PILOTAGE_LAUNCH ./sum"
    assert launch(slurm, "mpiexec", command) == ["6"] * 4


def test_the_tasks_of_a_jobs_srun_end_with_the_job(slurm):
    script = """
import os, pathlib, sys, time, pilotage
def alive():
    return [p for p in pathlib.Path().glob("lock.*") if os.system(f"flock -n {p} true")]
with pilotage.Executor("site.toml") as pool:
    task = "$PILOTAGE_LAUNCH bash -c 'exec flock lock.$SLURM_PROCID sleep 600'"
    job = pool.options(nodes=2).shell(task)
    while len(alive()) < 2:
        time.sleep(0.2)
    os.system(f"{sys.executable} -m pilotage cancel {pool.run} {job.id}")
    while not job.done():
        time.sleep(0.2)
    print(len(alive()))
"""
    slurm.write("site.toml", 'provider = "slurm"\n[allocation]\nnodes = 2\ncores = 2')
    assert slurm.python(script).stdout == "0\n"
