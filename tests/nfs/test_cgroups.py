"""SLURM with real cgroup limits, which needs a kernel of its own."""

import pytest

pytestmark = pytest.mark.slow

SITE = """
provider = "slurm"
[allocation]
cores = 2
memory = "300MB"
walltime = "10m"
"""
# The kernel kills the largest process, which is the innocent one, and xargs hides the signal.
PIPELINE = """
[steps.innocent]
memory = "220MB"
run = '''
if [ -e ready ]; then exit; fi
echo 'b = b"x" * (150 << 20); open("ready", "w"); import time; time.sleep(600)' > innocent.py
echo innocent.py | xargs python -IS || { touch killed; exit 1; }'''

[steps.neighbour]
run = '''
until [ -e ready ]; do sleep .2; done
for _ in 1 2 3; do python -IS -c 'b = b"x" * (60 << 20); import time; time.sleep(600)' & done
until [ -e killed ]; do sleep .2; done
kill $(jobs -p)'''
"""


@pytest.mark.nfs(clients=1, slurm="a", memory=1024)
def test_a_job_that_is_killed_for_a_neighbours_memory_runs_again(nfs):
    nfs.write("site.toml", SITE)
    nfs.write("p.toml", PIPELINE)
    nfs.pilotage("run", "p.toml", "--site", "site.toml", "--run", "run", check=True)
    assert "the node ran out of memory" in nfs.pilotage("why", "run", "innocent").stdout
