import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pilotage import providers, site
from pilotage.base.errors import SiteError
from pilotage.site import keys, parse

REAL = "alliance anvil chtc expanse frontier lumi lxplus ospool perlmutter stampede3".split()  # noqa: SIM905
SLURM = 'provider = "slurm"\n'


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)

    def write(text, name="site.toml"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    return write


def test_a_file_becomes_typed_values(write):
    path = write("""
        provider = "slurm"
        [allocation]
        memory = "2GB"
        walltime = 01:30:00
        min = 2
        [slurm]
        account = 1234
        nodelist = ["n1", "n2"]
        options = ["--mail-type=NONE", "-L 'a b'", "--comment=two words"]
        [network]
        addresses = "ib0"
        ports = 8786
    """)

    assert site.load("site.toml") == site.Site(
        name="site",
        source=str(path),
        provider="slurm",
        allocation=site.Allocation(memory=2 << 30, walltime=5400, min=2, max=2),
        slurm=site.Slurm(
            account="1234",
            nodelist="n1,n2",
            options=("--mail-type=NONE", "-L", "a b", "--comment=two words"),
        ),
        network=site.Network(addresses=("ib0",), ports=(8786, 8786)),
    )


@pytest.mark.parametrize(
    ("text", "key", "fix"),
    [
        ('allocation.waltime = "1h"', "allocation.waltime", 'Did you mean "walltime"?'),
        ('allocation.time = "1h"', "allocation.time", 'Did you mean "walltime"?'),
        ('allocation.partition = "a"', "allocation.partition", "belongs under [slurm]"),
        ('worker.provider = "slurm"', "worker.provider", "at the top of the file"),
        ("# nothing", "provider", "the file is empty"),
        ("[alocation]", "alocation", 'Did you mean "allocation"?'),
        ("[[worker]]", "worker", "under one [worker]"),
        ('provider = "slrum"', "provider", 'Did you mean "slurm"?'),
        ('slurm.partition = "a"', "provider", 'provider = "slurm"'),
        ("allocation.walltime = 90", "allocation.walltime", '"90m"'),
        ("allocation.cores = 0", "allocation.cores", "from 1"),
        ("allocation.cores = true", "allocation.cores", "whole number"),
        ("allocation = {min = 3, max = 2}", "allocation.min", "raise max"),
        ("allocation.nodes = 2", "allocation.nodes", "one node"),
        ('worker.lease = "2s"', "worker.lease", '"3s"'),
        ('network.ports = "9-1"', "network.ports", "rising range"),
        (SLURM + "slurm.immediate = true", "slurm.immediate", 'submit = "salloc"'),
        (SLURM + 'slurm.qos = "a\\n#SBATCH -x"', "slurm.qos", "one line"),
        (SLURM + 'slurm.options = ["-J mine"]', "slurm.options", "Remove it"),
        (SLURM + 'slurm.options = ["exclusive"]', "slurm.options", "--name=value"),
        (SLURM + 'slurm.submit = "inside"', "slurm.submit", "SLURM_JOB_ID"),
        ('htcondor.submit."a\\nqueue" = 1', "htcondor.submit", "not a submit command"),
        ('extends = "perlmuter"', "extends", 'Did you mean "perlmutter"?'),
        ('extends = "site.toml"', "extends", "loop"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_fix(write, text, key, fix):
    path = write(text)

    with pytest.raises(SiteError) as caught:
        site.load(path)

    assert str(caught.value).startswith(f"{path}: {key}: ")
    assert fix in str(caught.value)
    assert caught.value.exit_code == 78


def test_the_default_is_the_variable_and_then_this_machine(write, monkeypatch):
    assert site.load().provider == "local"
    assert site.load().allocation.cores == len(os.sched_getaffinity(0))
    monkeypatch.setenv("PILOTAGE_SITE", "lumi")
    assert site.load().name == "lumi"
    monkeypatch.setenv("PILOTAGE_SITE", "lumy")
    with pytest.raises(SiteError, match=r'PILOTAGE_SITE: lumy: .* Did you mean "lumi"'):
        site.load()


def test_a_personal_site_can_extend_the_shipped_one_of_its_name(write):
    write('extends = "perlmutter"\nslurm.account = "m1"', ".config/pilotage/sites/perlmutter.toml")

    slurm = site.load("perlmutter").slurm

    assert (slurm.account, slurm.qos) == ("m1", "regular")


def test_a_name_finds_a_file_beside_it_only_by_its_full_name(write):
    write("not TOML", "slurm")
    write(SLURM, "base.toml")

    assert site.load("slurm").source == "slurm"
    with pytest.raises(SiteError, match=r'Did you mean "base\.toml"'):
        site.load("base")


def test_submit_commands_are_merged_and_paths_start_at_their_own_file(write, tmp_path):
    write(
        'provider = "htcondor"\nworker.python = "venv/bin/python"\nhtcondor.submit.MY.A = true',
        "group/base.toml",
    )
    mine = write("""
        extends = "group/base.toml"
        worker = {container = "docker://python:3.12", environment = "env.tar.gz"}
        htcondor.submit."+B" = 2
    """)

    loaded = site.load(mine)

    assert loaded.htcondor.submit == {"MY.A": "true", "+B": "2"}
    assert loaded.worker.python == str(tmp_path / "group/venv/bin/python")
    assert loaded.worker.environment == str(tmp_path / "env.tar.gz")
    assert loaded.worker.container == "docker://python:3.12"


def test_several_sites_get_unique_names(write):
    paths = [write(SLURM, "a/site.toml"), write(SLURM, "b/site.toml"), "a/site.toml"]

    assert [loaded.name for loaded in site.load_all(paths)] == ["site", "site-2"]
    assert [loaded.name for loaded in site.load_all([])] == ["local"]


def test_inside_takes_the_shape_of_the_enclosing_job(write, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "77")
    monkeypatch.setenv("SLURM_JOB_NUM_NODES", "3")
    monkeypatch.setenv("SLURM_GPUS_PER_NODE", "a100:2")

    loaded = site.load(write('extends = "slurm"\nslurm.submit = "inside"'))

    assert (loaded.allocation.nodes, loaded.allocation.gpus, loaded.allocation.max) == (3, 2, 1)
    assert loaded.slurm.job == "77"


def test_a_plugin_is_found_by_its_entry_point_and_gets_its_table(write, tmp_path, monkeypatch):
    write("Name: pbs\nVersion: 1", "pbs-1.dist-info/METADATA")
    write(
        "[pilotage.providers]\npbs = pilotage.providers.local:LocalProvider\ngone = missing:Gone",
        "pbs-1.dist-info/entry_points.txt",
    )
    monkeypatch.syspath_prepend(tmp_path)

    loaded = site.load(write('provider = "pbs"\npbs.queue = "fast"'))

    assert providers.load(loaded, tmp_path).site.plugin == {"queue": "fast"}
    with pytest.raises(SiteError, match="cannot be loaded"):
        providers.load(site.load(write('provider = "gone"')), tmp_path)


@pytest.mark.parametrize("name", site.shipped())
def test_every_shipped_site_is_parsed_and_rendered(write, tmp_path, monkeypatch, name):
    monkeypatch.setenv("SLURM_JOB_ID", "77")
    loaded = site.load(name)

    rendered = providers.load(loaded, tmp_path).render(providers.Request("run-1", tmp_path))

    assert "worker.zip" in rendered
    assert loaded.provider == "local" or "run-1" in rendered
    for value in (loaded.slurm.partition, loaded.slurm.qos, *loaded.htcondor.submit.values()):
        assert value is None or value in rendered


@pytest.mark.parametrize("name", REAL)
def test_a_real_site_says_that_it_was_not_tried(name):
    text = (Path(__file__).parents[2] / "site-configs" / f"{name}.toml").read_text()

    assert "follows the site's public documentation, and was not run there" in text


values = st.recursive(
    st.booleans() | st.integers() | st.floats() | st.times() | st.text() | st.just("10m"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=4,
)
known_keys = st.sampled_from([(table, key) for table in keys.TABLES for key in keys.TABLES[table]])


@given(
    st.sampled_from(sorted(parse.BUILT_IN)), known_keys | st.tuples(st.text(), st.text()), values
)
def test_any_value_is_refused_by_name_or_survives_the_wire(provider, place, value):
    layer = parse.Layer("a.toml", {"provider": provider, place[0]: {place[1]: value}})
    try:
        parsed = parse.parse([layer], "a", "a.toml")
    except SiteError as error:
        assert str(error).startswith("a.toml: ")
    else:
        assert site.decode(site.encode(parsed)) == parsed


def test_a_gpu_model_is_sent_to_the_options(tmp_path):
    path = tmp_path / "site.toml"
    path.write_text('provider = "slurm"\n[allocation]\ngpus = "gpu:a100:2"')
    with pytest.raises(SiteError, match=r"Write gpus = 2.*--gpus-per-node=a100:2"):
        site.load(str(path))
