"""Broken set-ups, each of which must be named for what it is."""

import pytest

pytestmark = pytest.mark.slow

SLURM = 'provider = "slurm"\n'


def diagnosis(cluster, site, *flags, **options):
    cluster.write("site.toml", site)
    done = cluster.pilotage("doctor", "--site", "site.toml", *flags, **options)
    assert "Traceback" not in done.stdout + done.stderr
    return done.returncode, done.stdout


@pytest.mark.slurm(accounting=True)
def test_wrong_requests_are_found_before_anything_is_submitted(slurm):
    for site, *words in (
        ('[slurm]\nacount = "project"', "slurm.acount", 'Did you mean "account"'),
        ('[slurm]\naccount = "other"', "Invalid account", "slurm.account"),
        ('[slurm]\npartition = "mian"', "invalid partition", "slurm.partition"),
        ('[slurm]\npartition = "down"', '"down" is down', "slurm.partition"),
        ('[slurm]\noptions = ["-p", "down"]', '"down" is down', "slurm.options"),
        ('[slurm]\npartition = "short"\n[allocation]\nwalltime = "2h"', "allocation.walltime"),
        ('[allocation]\nmemory = "1TB"', "at most 4000MB", "Check allocation.memory"),
        ("[allocation]\ngpus = 3", "at most 2 GPUs", "Check allocation.gpus"),
    ):
        status, said = diagnosis(slurm, SLURM + site)
        assert status == 78, said
        assert all(word in said.partition("FAIL")[2] for word in words), said
    status, said = diagnosis(slurm, SLURM, env={"PATH": slurm.interpreter.parent})
    assert status == 78
    assert "Not on the PATH: sbatch" in said
    assert slurm.squeue(ended=True) == []


@pytest.mark.parametrize(
    ("worker", "words"),
    [
        ('python = "/opt/none/python"', "no Python was found at /opt/none/python"),
        ('init = "true\\nmodule-that-is-missing load x"', "worker.init failed with status 127"),
    ],
)
def test_a_worker_that_cannot_start_is_explained_after_one_allocation(slurm, worker, words):
    status, said = diagnosis(slurm, f"{SLURM}[worker]\n{worker}")
    assert status == 78
    assert words in said
    assert slurm.squeue() == []


def test_a_closed_port_is_named_and_files_are_used_instead(slurm):
    chain = "chain out { type filter hook output priority 0; tcp dport 50123 drop; }"
    for node in slurm.nodes:
        slurm.admin("nft", f"table inet wall {{ {chain}; }}", host=node)
    status, said = diagnosis(slurm, f'{SLURM}[network]\nports = "50123"')
    assert status == 0, said
    assert "messages travel through files" in said
    assert "port 50123: no answer" in said
    assert "network.ports" in said


def test_an_address_that_nodes_cannot_reach_is_named_with_its_error(slurm):
    site = f'{SLURM}[network]\naddresses = ["127.0.0.9"]\ntransport = "tls"'
    status, said = diagnosis(slurm, site)
    assert status == 78
    assert "127.0.0.9" in said
    assert "refused" in said.lower()
    assert "network.addresses" in said


def test_a_full_cluster_is_a_tempfail_with_the_schedulers_reason(slurm):
    slurm.occupy()
    status, said = diagnosis(slurm, SLURM, "--wait", "6s")
    assert status == 75
    assert "queued for" in said
    assert slurm.squeue() == []


def test_requirements_that_are_wrong_or_match_nothing_are_named(htcondor):
    site = 'provider = "htcondor"\n[htcondor]\nrequirements = '
    status, said = diagnosis(htcondor, site + "'Memory >'")
    assert status == 78
    assert "Parse error" in said
    status, said = diagnosis(htcondor, site + "'OpSys == \"PLAN9\"'")
    assert status == 78
    assert "PLAN9" in said
    assert "htcondor.requirements" in said
    assert htcondor.queue() == []


def test_more_memory_than_the_pools_machines_have_is_noted(htcondor):
    said = diagnosis(htcondor, 'provider = "htcondor"\n[allocation]\ncores = 4\nmemory = "900GB"')[
        1
    ]
    assert "allocation.memory is 900 GiB, and the smallest machine has 4 GiB" in said
    assert "allocation.cores" not in said


@pytest.mark.slurm(nodes=1)
def test_polls_that_fail_are_a_failure_although_a_worker_would_start(slurm):
    slurm.write("bin/squeue", "#!/bin/sh\necho 'squeue is closed to you' >&2; exit 1").chmod(0o755)
    variables = {
        "PATH": f"{slurm.folder}/bin:{slurm.environment['PATH']}",
        "SBATCH_PARTITION": "high",
        "SBATCH_GRES": "gpu:1",
    }
    status, said = diagnosis(slurm, SLURM, env=variables)
    assert status == 75
    assert "FAIL  polls" in said and "closed to you" in said
    assert "SBATCH_PARTITION sets slurm.partition" in said and "ignore SBATCH_GRES" in said
