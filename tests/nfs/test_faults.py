"""The hold and the ledger on NFS, while hosts race, die and restart."""

import textwrap

import pytest

from tests.support.waiting import wait_until

pytestmark = pytest.mark.timeout(600)

# Each execution leaves a file, since two hosts cannot append to one. Listing finds the gate.
JOBS = """
[steps.work]
foreach = {range = [1, 4]}
run = '''
mktemp "began/$item.XXXXXX"
until [ "$item" -le 2 ] || [ -n "$(ls gate)" ]; do sleep 1; done
echo "$item" > "out/$item"
'''
outputs = ["out/$item"]

[steps.sum]
run = 'mktemp began/sum.XXXXXX; cat out/* > sum'
inputs = ["out/*"]
outputs = ["sum"]
"""
RUN = ("run", "p.toml", "--run", "run", "--site", "site.toml")


def prepare(nfs, site=""):
    nfs.write("p.toml", JOBS)
    nfs.write("site.toml", site)
    nfs.shell("mkdir began gate out")


def began(nfs):
    return sorted(name.split(".")[0] for name in nfs.shell("ls began", host="server").split())


def wait_for_the_gate(nfs):
    wait_until(lambda: {"3", "4"} <= set(began(nfs)), 200, every=1, explain=nfs.logs)


def finish(nfs, *commands):
    nfs.shell("touch gate/open", host="server")
    for command in commands:
        _, said = command.communicate(timeout=400)
        assert command.returncode == 0, said + nfs.logs()
    assert began(nfs) == ["1", "2", "3", "4", "sum"]
    assert nfs.read("sum") == "1\n2\n3\n4\n"


def test_commands_on_three_hosts_race_for_a_new_run_and_each_job_runs_once(nfs):
    prepare(nfs, "[allocation]\ncores = 2\n")
    racers = [nfs.popen("pilotage", *RUN, host=host) for host in "abc"]
    wait_for_the_gate(nfs)
    finish(nfs, *racers)


def test_a_temporary_run_is_removed_when_its_script_is_killed(nfs):
    script = """
        import os, time, pilotage
        pool = pilotage.Executor()
        pool.submit(abs, 1).result()
        assert pool.submit(time.sleep, 300).id and os.listdir(".pilotage")
        os.kill(os.getpid(), 9)
    """
    assert nfs.run("python", "-c", textwrap.dedent(script)).returncode == 137
    left = "find . -path './.pilotage/*'"
    wait_until(lambda: not nfs.shell(left, host="server"), every=1, explain=nfs.logs)


def test_a_run_outlasts_its_login_host_and_then_a_restart_of_the_server(nfs):
    prepare(nfs, "[allocation]\nmax = 0\n")
    nfs.pilotage("dispatch", "run", "--site", "site.toml", check=True)
    nfs.popen("pilotage", "worker", "run", "--cores", 2, "--idle", "10m", host="c")
    nfs.popen("pilotage", *RUN)
    wait_for_the_gate(nfs)

    nfs.fault("kill", "a")
    successor = nfs.popen("pilotage", *RUN, host="b")
    sealed = "ls run/hold/2/sealed || true"
    wait_until(lambda: nfs.shell(sealed, host="server"), 200, every=1, explain=nfs.logs)

    nfs.fault("kill", "server")
    nfs.fault("start", "server")
    finish(nfs, successor)
