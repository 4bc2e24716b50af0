from pathlib import Path

import pytest

from pilotage import SiteError, site
from pilotage.providers import Request
from pilotage.providers.slurm import asking, dispatcher_job

SITE = """
provider = "slurm"
allocation = {nodes = [2, 8], cores = 64, gpus = 4, walltime = ["10m", "2h"]}
[slurm]
partition = "gpu"
account = "grant"
constraint = "a100"
exclusive = true
options = ["--gres=gpu:a100:4", "-M far", "--qos=long"]
[dispatcher]
batch = true
"""
ONE_CORE = ["--nodes=1", "--cpus-per-task=1"]


@pytest.mark.parametrize(
    ("keys", "flags"),
    [
        (
            "",
            "--mem=2048M --time=02:00:00 --partition=gpu --account=grant --constraint=a100 "
            "--no-kill --clusters=far --qos=long",
        ),
        (
            'partition = "serial"\nwalltime = "2d"\nmemory = "1G"\noptions = ["--nice=5"]',
            "--mem=1024M --time=48:00:00 --partition=serial --account=grant --no-kill "
            "--clusters=far --nice=5",
        ),
    ],
)
def test_the_job_has_one_core_and_is_paid_for_like_the_allocations(local, keys, flags):
    described = dispatcher_job.as_site(site.load(local.write("s.toml", SITE + keys)))

    assert asking.sbatch(described, Request("a", Path("/b")))[7:-1] == ONE_CORE + flags.split()


@pytest.mark.parametrize(
    "text",
    [
        'provider = "local"',
        'provider = "slurm"\nslurm.submit = "salloc"',
        'provider = "slurm"\nworker.shared_filesystem = false',
    ],
)
def test_a_site_that_cannot_run_a_dispatcher_says_so(local, text):
    with pytest.raises(SiteError, match=r"dispatcher\.batch"):
        site.load(local.write("s.toml", f"{text}\ndispatcher.batch = true"))
