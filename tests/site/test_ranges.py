"""Keys of [allocation] that take `[least, most]`, and what each scheduler is then asked."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from pilotage import SiteError, providers, site
from pilotage.providers import Request
from pilotage.providers.htcondor import schedd
from pilotage.providers.slurm import asking, native
from pilotage.site import Allocation, Least, provider_traits

RANGES = """
[allocation]
cores = [1, 16]
memory = ["1G", "4 GB"]
gpus = [0, 2]
walltime = ["10m", "4h"]
"""
SLURM = f'provider = "slurm"\n{RANGES}'
LEAST = Least(cores=1, memory=2**30, gpus=0, walltime=600)


@pytest.fixture
def load(local):
    return lambda text, name="s.toml": site.load(local.write(name, text))


def test_a_range_keeps_its_upper_end_where_a_single_value_is(load):
    loaded = load(SLURM + "nodes = [2, 2]")
    assert loaded.allocation == Allocation(2, 16, 2**32, 2, walltime=14_400, least=LEAST)
    assert site.decode(site.encode(loaded)) == loaded


def test_a_single_value_replaces_the_whole_of_an_inherited_range(load):
    load(f"only_when_named = true\n{SLURM}", "base.toml")
    loaded = load('extends = "base.toml"\nallocation.cores = 8')
    assert (loaded.allocation.cores, loaded.allocation.least) == (8, replace(LEAST, cores=None))
    assert loaded.only_when_named


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("allocation.cores = [16, 1]", r"allocation.cores: 16 is more than 1. Write \[1, 16\]"),
        ("allocation.cores = [4]", "allocation.cores: a range has two values, not 1"),
        ('allocation.cores = "1-16"', r"not a range. Write \[1, 16\]"),
        ("allocation.cores = [0, 4]", "allocation.cores: 0 is not a whole number"),
        ("allocation.walltime = [10, 60]", "allocation.walltime: "),
        ("allocation.nodes = [1, 2]", "has one node"),
        ("allocation.max = [1, 2]", "allocation.max: "),
        ('only_when_named = "yes"', "only_when_named: .* is not true or false"),
        ("allocation.only_when_named = true", "belongs at the top"),
    ],
)
def test_a_wrong_range_is_refused_with_its_key(load, line, words):
    with pytest.raises(SiteError, match=words):
        load(line)


@pytest.mark.parametrize(
    ("table", "fixed"),
    [
        ("[slurm]\nexclusive = true", ["cores", "memory", "gpus"]),
        ('[slurm]\nomit = ["memory"]\noptions = ["-t 30"]', ["memory", "walltime"]),
        ('[slurm]\noptions = ["--gres=gpu:a100:2", "--mem=4G"]', ["gpus", "memory"]),
    ],
)
def test_a_range_that_could_not_change_the_request_is_its_upper_end(load, table, fixed):
    assert load(SLURM + table).allocation.least == replace(LEAST, **dict.fromkeys(fixed))


def test_a_plugin_always_asks_for_the_upper_ends(load):
    plugin = replace(load(SLURM), provider="tmux")
    assert provider_traits.complete(plugin).allocation.least == Least()


def sized(loaded, **sizes):
    return Request("run-1", Path("/1"), site=replace(loaded, allocation=Allocation(**sizes)))


def test_slurm_is_asked_for_the_chosen_size_and_may_pick_the_time_and_the_nodes(load):
    loaded = load(SLURM)
    request = sized(loaded, nodes=4, cores=3, walltime=3600, least=Least(nodes=2, walltime=90))

    flags = ["--nodes=2-4", "--cpus-per-task=3", "--time=01:00:00", "--time-min=00:01:30"]
    assert asking.sbatch(loaded, request)[7:-2] == flags
    wanted = {"nodes": "2-4", "ntasks_per_node": 1, "cpus_per_task": 3, "time_limit_min": 2}
    assert native.describe(loaded, request).items() >= wanted.items()


def test_htcondor_is_asked_for_the_chosen_size(load, monkeypatch):
    monkeypatch.setattr(schedd.shutil, "which", lambda name: name)
    loaded = load(f'provider = "htcondor"\n{RANGES}[htcondor.submit]\nRequest_GPUs = 1')

    text = providers.load(loaded, Path()).render(sized(loaded, cores=3, memory=2**31))

    assert "request_cpus = 3\nrequest_memory = 2048MB\n" in text
    assert loaded.allocation.least == replace(LEAST, gpus=None)
