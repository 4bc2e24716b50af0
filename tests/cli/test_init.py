import os
import pty
import tomllib

import pytest

from pilotage.providers.outcomes import Partition
from pilotage.providers.slurm import partitions
from pilotage.providers.survey import PROGRAMS, parse_slots

GIB = 2**30


def test_a_partition_is_as_large_as_its_smallest_node():
    listing = (
        "Welcome to cluster 7|2\n"
        "pilotage|main*|up|2-00:00:00|10|128|262144|NO|1-infinite||(null)\n"
        "pilotage|main*|up|2-00:00:00|2|64|524288|NO|1-infinite||(null)\n"
        "pilotage|gpu|drain|30:00|3|32+|1024+|EXCLUSIVE|2-3||gpu:a100:2(S:0-1),gpu:1g.5gb:7,shard:8\n"
        "pilotage|long|up|infinite|1|4|1024|FORCE:4|1|a|gpu:2\n"
    )
    assert partitions.parse(listing) == [
        Partition("main", 64, 256 * GIB, 0, 12, 172_800, "up", True, 128, 512 * GIB, 0, (1, None)),
        Partition("gpu", 32, GIB, 9, 3, 1800, "drain", False, 32, GIB, 9, (2, 3), False),
        Partition("long", 4, GIB, 2, 1, None, "up", False, 4, GIB, 2, (1, 1), True, ("a",)),
    ]


def test_a_pool_counts_each_machine_once():
    slot = '{"Machine": "a", "TotalCpus": 4.0, "TotalMemory": 2048}'
    other = '{"Machine": "b", "TotalCpus": 8, "TotalMemory": 4096, "TotalGPUs": 1}'
    assert parse_slots(f"[{slot}, {slot}, {other}]") == [
        Partition("pool", 4, 2 * GIB, 1, 2, default=True)
    ]
    assert parse_slots("") == []


def test_without_a_scheduler_the_site_is_local_and_no_file_is_overwritten(local):
    bare = {"PATH": str(local.interpreter.parent)}
    local.pilotage("init", env=bare, check=True)
    written = (local.folder / "site.toml").read_text()
    assert tomllib.loads(written)["provider"] == "local"
    again = local.pilotage("init", "--cores", 3, env=bare)
    assert (again.returncode, (local.folder / "site.toml").read_text()) == (2, written)
    assert "--force" in again.stderr
    assert "round trip" in local.pilotage("doctor", "--site", "site.toml", check=True).stdout


@pytest.mark.slow
@pytest.mark.slurm(accounting=True)
def test_on_a_terminal_it_asks_until_the_answers_fit_the_cluster(slurm):
    ours, theirs = pty.openpty()
    asking = slurm.popen("pilotage", "init", stdin=theirs)
    os.write(ours, b"mian\nshort\n9\n2\n1\n90\n2h\n\n")
    out, err = asking.communicate()
    os.close(ours)
    os.close(theirs)
    assert asking.returncode == 0, err
    assert "at most 1m" in err
    assert "down" not in out
    site = tomllib.loads((slurm.folder / "site.toml").read_text())
    assert site["allocation"] == {"cores": [1, 2], "gpus": 1, "walltime": "1m", "max": 4}
    assert site["slurm"] == {"partition": "short", "account": "project"}

    refused = slurm.pilotage("init", "--force", "--account", "projet")
    assert refused.returncode == 78
    assert "project" in refused.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "scheduler",
    [pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("slurm", "htcondor")],
)
def test_a_new_user_goes_from_init_to_a_report(request, scheduler):
    cluster = request.getfixturevalue(scheduler)
    cluster.pilotage("init", "--provider", scheduler, check=True)
    checked = cluster.pilotage("doctor", "--site", "site.toml", check=True).stdout
    for check in ("site file", "commands", "dry run", "allocation", "network", "round trip"):
        assert f"ok    {check}" in checked
    assert ("does not share" in checked) == (scheduler == "htcondor")

    cluster.write("jobs.txt", "hostname\necho two\n")
    cluster.pilotage("run", "jobs.txt", "--site", "site.toml", "--run", "run", check=True)
    cluster.pilotage("report", "run", check=True)
    assert (cluster.folder / "run/report.html").read_text().count("data-job=") == 2
    assert not (cluster.folder / ".pilotage").exists()


def test_a_scheduler_that_does_not_answer_leads_to_the_other(local):
    for program in (*PROGRAMS["slurm"], *PROGRAMS["htcondor"]):
        local.write(f"bin/{program}", "#!/bin/sh\nexit 1").chmod(0o755)
    done = local.pilotage("init", env={"PATH": f"{local.folder}/bin:{local.interpreter.parent}"})
    assert done.returncode == 75
    assert "give --provider htcondor" in done.stderr


@pytest.mark.slow
@pytest.mark.slurm(nodes=1)
def test_ranges_are_written_where_nodes_are_shared_and_no_flag_says_otherwise(slurm):
    def written(*flags):
        slurm.pilotage("init", "--force", "--provider", "slurm", *flags, check=True)
        asked = tomllib.loads((slurm.folder / "site.toml").read_text())["allocation"]
        return asked["cores"], asked["walltime"]

    slurm.admin("scontrol", "update", "partition=high", "oversubscribe=exclusive")
    assert written() == ([1, 4], ["10m", "1h"])
    assert written("--partition", "high") == (4, ["10m", "1h"])
    assert written("--cores", 2, "--walltime", "2h") == (2, "2h")
