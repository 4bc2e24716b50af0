"""Real dispatchers and workers, without shared files or without a connection."""

import json
import os
import signal
import socket

import pytest

from tests.support.waiting import wait_until

LOCAL = 'provider = "local"\n[allocation]\ncores = 2\n'
UNSHARED = LOCAL + "[worker]\nshared_filesystem = false\n"
BY_FILES = LOCAL + '[network]\ntransport = "files"\n'

PIPELINE = """
[steps.shout]
foreach = "in/*.txt"
run = 'ls > "out/$stem.seen"; ./shout.sh < "$item" > "out/$stem.txt"; touch litter'
inputs = ["$item", "shout.sh"]
outputs = ["out/$stem.*"]

[steps.join]
after = ["shout"]
run = "cat out/*.txt > all"
inputs = ["out"]
outputs = ["all"]
"""

# The jobs wait at a gate, which they find by its absolute path whatever their directory is.
GATED = """
[steps.wait]
foreach = {range = [1, 2]}
run = '''
echo "$item" >> "FOLDER/starts"
until [ -e "FOLDER/gate" ]; do sleep 0.1; done
echo "$item" > "$item.out"
'''
outputs = ["$item.out"]
"""

SCRIPT = """
import helper, pilotage

with pilotage.Executor("site.toml", run="run") as pool:
    table = pool.share(b"t" * 3_000_000)
    parts = [pool.submit(helper.repeat, table, n) for n in (1, 2, 3)]
    print(pool.submit(helper.measure, parts).result(), len(parts[2].result()))
"""
HELPER = """
def repeat(table, n):
    return table * n

def measure(parts):
    return sum(map(len, parts))
"""


def connections(runner):
    """What each worker said of each connection that it made."""
    logs = runner.folder.glob("run/allocations/*/*.log")
    lines = (line for log in logs for line in log.read_text().splitlines())
    return [line.partition("connected by ")[2] for line in lines if "connected by " in line]


def kill_the_dispatcher_under_running_jobs(runner):
    runner.write("gated.toml", GATED.replace("FOLDER", str(runner.folder)))
    starts = runner.write("starts", "")
    client = runner.popen("pilotage", "run", "gated.toml", "--site", "site.toml", "--run", "run")
    wait_until(lambda: len(starts.read_text().split()) == 2, explain=runner.logs)
    status = json.loads(runner.pilotage("status", "run", "--json", check=True).stdout)
    os.kill(status["dispatcher"]["pid"], signal.SIGKILL)
    runner.write("gate", "")

    said = client.communicate(timeout=120)
    assert client.returncode == 0, (said, runner.logs())
    assert sorted(starts.read_text().split()) == ["1", "2"]
    assert [(runner.folder / f"{n}.out").read_text() for n in (1, 2)] == ["1\n", "2\n"]


def test_a_pipeline_runs_on_a_node_that_sees_only_its_inputs(local):
    local.write("site.toml", UNSHARED)
    local.write("pipeline.toml", PIPELINE)
    local.write("shout.sh", "#!/bin/sh\ntr a-z A-Z\n").chmod(0o755)
    local.write("in/a [1].txt", "one\n")
    local.write("in/b.txt", "two\n")
    command = ("run", "pipeline.toml", "--site", "site.toml", "--run", "run")

    local.pilotage(*command, check=True)

    assert (local.folder / "all").read_text() == "ONE\nTWO\n"
    assert (local.folder / "out/b.seen").read_text().split() == ["in", "out", "shout.sh"]
    assert not (local.folder / "litter").exists()

    local.write("in/b.txt", "three\n")
    local.pilotage(*command, check=True)

    assert (local.folder / "all").read_text() == "ONE\nTHREE\n"
    assert [
        p.read_text() for p in local.folder.glob("run/superseded/*/out/*.txt")
    ] == []  # An old output goes once its replacement has succeeded.


@pytest.mark.parametrize("site", [UNSHARED, BY_FILES], ids=["unshared", "by-files"])
def test_modules_large_arguments_and_large_results_reach_their_jobs(local, site):
    local.write("site.toml", site)
    local.write("helper.py", HELPER)
    assert local.python(SCRIPT, check=True).stdout == "18000000 9000000\n"
    assert {c.split()[0] for c in connections(local)} == {
        "files" if site == BY_FILES else "127.0.0.1"
    }


@pytest.mark.slow
@pytest.mark.parametrize("site", [UNSHARED, BY_FILES], ids=["unshared", "by-files"])
def test_running_jobs_outlive_a_killed_dispatcher(local, site):
    local.write("site.toml", site)
    kill_the_dispatcher_under_running_jobs(local)


@pytest.mark.slow
def test_a_single_port_is_used_and_a_busy_one_is_a_site_error(local):
    local.write("jobs.txt", "touch ran\n")
    command = ("run", "jobs.txt", "--site", "site.toml", "--run", "run")
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        local.write("site.toml", f"{LOCAL}[network]\nports = {port}\n")
        refused = local.pilotage(*command)
    assert refused.returncode == 78
    assert f"port {port}" in refused.stderr and "network.ports" in refused.stderr

    local.pilotage(*command, check=True)

    assert (local.folder / "ran").exists()
    (ticket,) = local.folder.glob("run/allocations/*/ticket.json")
    assert json.loads(ticket.read_text())["port"] == port


@pytest.mark.slow
def test_behind_a_firewall_workers_turn_to_files_and_outlive_a_killed_dispatcher(slurm):
    rule = "table inet wall { chain out { type filter hook output priority 0; "
    rule += "tcp dport 21000-21999 drop; }; }"
    for node in slurm.nodes:
        slurm.admin("nft", rule, host=node)
    slurm.write(
        "site.toml",
        """
        provider = "slurm"
        allocation = {nodes = 2, cores = 1}
        network = {ports = "21000-21999"}
        """,
    )

    kill_the_dispatcher_under_running_jobs(slurm)

    assert {c.split()[0] for c in connections(slurm)} == {"files"}
    assert "files to the dispatcher of epoch 1" in connections(slurm)


def test_an_unshared_node_gets_only_the_variables_that_a_step_names(local):
    local.write("site.toml", UNSHARED + 'init = "unset NAMED SECRET; export BY_INIT=node"')
    local.write(
        "p.toml",
        """
        [steps.show]
        run = 'echo "$NAMED $BY_INIT $OMP_NUM_THREADS $(env | grep -c ^SECRET= || :)" > seen'
        cores = 2
        outputs = ["seen"]
        """,
    )
    login = {"NAMED": "login", "BY_INIT": "login", "SECRET": "token", "OMP_NUM_THREADS": "1"}
    local.pilotage("run", "p.toml", "--site", "site.toml", env=login, check=True)
    assert (local.folder / "seen").read_text() == "login node 1 0\n"
