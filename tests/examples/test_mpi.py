import shutil

import pytest

from tests.support.examples import copy_example

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("mpicc"), reason="no MPI compiler"),
]


@pytest.mark.parametrize(
    "launcher", ["mpiexec", pytest.param("srun", marks=pytest.mark.slurm(MpiDefault="pmix"))]
)
def test_the_mpi_step_has_four_ranks_on_two_nodes(slurm, launcher):
    copy_example(slurm, "mpi")
    site = (slurm.folder / "site.toml").read_text()
    slurm.write("site.toml", site.replace('launcher = "mpiexec"', f'launcher = "{launcher}"'))

    slurm.pilotage("run", "pipeline.toml", "--site", "site.toml", check=True)

    assert (slurm.folder / "pi.txt").read_text() == "pi is 3.14159265\n"
    lines = (slurm.folder / "ranks.txt").read_text().splitlines()
    ranks, nodes = zip(*(line.split(" on ") for line in lines if " on " in line), strict=True)
    assert sorted(ranks) == [f"rank {rank} of 4" for rank in range(4)]
    assert sorted(nodes) == ["n1", "n1", "n2", "n2"]
    assert slurm.squeue() == []
