import pytest

from tests.support.examples import copy_example

pytestmark = pytest.mark.slow


def integrate(cluster, site):
    copy_example(cluster, "recursive")
    cluster.write("site.toml", site + "\n[allocation]\ncores = 1\nmax = 1")
    done = cluster.run(cluster.interpreter, "integrate.py", env={"PILOTAGE_SITE": "site.toml"})
    # Simpson's rule with 2.4 million strips, in one process, gives this.
    assert done.stdout == "0.4431816\n", done.stderr + cluster.logs()


def test_the_recursion_finishes_on_one_core_of_slurm(slurm):
    integrate(slurm, 'provider = "slurm"')
    assert slurm.squeue() == []


def test_the_recursion_finishes_on_htcondor_with_nothing_shared(htcondor):
    integrate(htcondor, 'provider = "htcondor"')
