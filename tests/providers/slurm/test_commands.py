"""What the SLURM provider asks, and how often."""

import os
import threading
from pathlib import Path

import pytest

from pilotage import launcher, providers, site
from pilotage.providers import Handle, Rejected, Request, Running, Unknown, Waiting
from pilotage.providers.commands import Commands
from pilotage.providers.slurm import asking
from pilotage.site import Allocation, Site, Slurm
from tests.support import standin
from tests.support.waiting import wait_until

REQUEST = Request("run-1", Path("/runs/100%/1"))


@pytest.fixture
def fake(local, monkeypatch):
    """Puts a command on the path that logs its arguments to `calls`, then runs a script."""
    monkeypatch.setenv("PATH", f"{local.folder / 'bin'}:{os.environ['PATH']}")

    def fake(name, script=""):
        text = f'#!/bin/bash\necho {name} "$@" >>"{local.folder}/calls"\n{script}\n'
        local.write(f"bin/{name}", text).chmod(0o755)

    for name in ("sbatch", "salloc", "squeue", "sinfo", "scancel"):
        fake(name)
    return fake


def test_a_key_left_out_produces_no_flag():
    assert asking.sbatch(Site(provider="slurm"), REQUEST) == [
        "sbatch",
        "--parsable",
        "--no-requeue",
        "--chdir=/runs/100%/1",
        "--output=/runs/100%%/1/allocation.log",
        "--open-mode=append",
        "--job-name=run-1",
        "--no-kill",
        "/runs/100%/1/start.sh",
    ]


def test_sizes_and_times_are_rounded_up():
    asked = Allocation(memory=(1 << 20) + 1, walltime=2 * 86400 + 0.5, gpus=0)

    command = asking.sbatch(Site(allocation=asked), REQUEST)

    assert command[7:-2] == ["--mem=2M", "--time=48:00:01"]


def test_a_site_that_rejects_flags_can_still_state_its_gpus(local):
    path = local.write("s.toml", 'extends = "stampede3"\nallocation = {gpus = 4, memory = "1T"}')
    own_way = Site(allocation=Allocation(gpus=1), slurm=Slurm(options=("--gres=gpu:a100:1",)))

    for described in (site.load(path), own_way):
        assert not [
            w for w in asking.sbatch(described, REQUEST) if w.startswith(("--mem", "--gpus"))
        ]


def test_benched_nodes_never_contradict_the_nodelist():
    slurm = Slurm(nodelist="n[1-2]", options=("--exclude", "old[1-9]", "-wn3"))
    request = Request("run-1", Path("/1"), exclude=("n2", "n3", "n4"))

    command = asking.sbatch(Site(slurm=slurm), request)

    assert [word for word in command if "exclude" in word] == ["--exclude=old[1-9],n4"]


def test_later_calls_name_the_cluster_and_serve_all_allocations_at_once(fake, local):
    fake("sbatch", "echo '7;far'")
    fake("squeue", 'for n in {1..600}; do echo "pilotage|$((n + 6))|RUNNING|n1||run-$n|None"; done')
    provider = providers.load(Site(provider="slurm"), local.folder)

    handle = provider.submit(standin.request(local.folder)).handle
    found = provider.poll("run-", [handle])
    provider.cancel(list(found))

    assert len(found) == 600 and found[Handle("run-1", "7", "far")] == Running(("n1",))
    calls = [line.split()[:2] for line in (local.folder / "calls").read_text().splitlines()]
    assert calls[1:] == [["squeue", "--clusters=far"], *[["scancel", "--clusters=far"]] * 2]


def test_a_poll_is_tried_again_after_a_lost_reply(fake, local):
    fake("squeue", "[[ -e once ]] && exit; touch once; echo Socket timed out >&2; exit 1")

    assert providers.load(Site(provider="slurm"), local.folder).poll("run-", []) == {}


@pytest.mark.parametrize("submit", ["sbatch", "salloc"])
def test_closing_cuts_a_submission_short(fake, local, submit):
    fake(submit, "exec sleep 600")
    provider = providers.load(Site(provider="slurm", slurm=Slurm(submit=submit)), local.folder)
    closer = threading.Thread(
        target=lambda: wait_until((local.folder / "calls").exists) and provider.close()
    )
    closer.start()

    assert isinstance(provider.submit(standin.request(local.folder)), Unknown)
    closer.join()
    wait_until(lambda: not local.processes())


@pytest.mark.parametrize("submit", ["sbatch", "salloc"])
def test_missing_commands_are_a_site_error(local, monkeypatch, submit):
    monkeypatch.setenv("PATH", str(local.folder))
    slurm = Slurm(submit=submit, use="commands")
    provider = providers.load(Site(provider="slurm", slurm=slurm), local.folder)

    assert isinstance(provider.submit(standin.request(local.folder)), Rejected)


def test_a_command_past_its_time_limit_is_killed_with_its_children(local):
    reply = Commands().run(["bash", "-c", "sleep 600 & sleep 600"], limit=0.2)

    assert reply.exit is None and "no answer within 0.2 s" in reply.said
    wait_until(lambda: not local.processes())


@pytest.mark.parametrize(
    ("options", "ours"),
    [
        ("--gres=gpumem:20g", True),
        ("--gres-flags=enforce-binding", True),
        ("--gres=lscratch:10,gpu:a100:1", False),
        ("--gres gpu", False),
        ("-G1", False),
    ],
)
def test_only_another_request_for_gpus_replaces_ours(options, ours):
    described = Site(allocation=Allocation(gpus=1), slurm=Slurm(options=tuple(options.split())))

    assert ("--gpus-per-node=1" in asking.sbatch(described, REQUEST)) == ours


def test_a_federations_revoked_copy_does_not_hide_the_real_job(fake, local):
    rows = ["7|REVOKED|", "7|SUSPENDED|far1", "7|REVOKED|"]
    fake("squeue", "\n".join(f"echo 'pilotage|{row}||run-1|None'" for row in rows))

    found = providers.load(Site(provider="slurm"), local.folder).poll("run-", [])

    assert found == {Handle("run-1", "7"): Running(("far1",), suspended=True)}


def test_one_job_out_of_memory_is_not_to_end_the_workers_step(fake, local):
    fake("srun", 'echo "$SLURM_OOM_KILL_STEP"')
    script = launcher.write(Site(provider="slurm"), local.folder)
    site_default = {**os.environ, "SLURM_OOM_KILL_STEP": "1"}

    assert Commands(site_default).run([str(script)]).stdout == "0\n"


def test_the_variables_that_reach_the_controller_are_kept_and_those_of_a_job_are_not():
    inherited = {"SLURM_SACK_SOCKET": "/run/sack", "SLURM_CONF": "/c", "SLURM_NTASKS": "9"}

    assert asking.environment(inherited) == {"SLURM_SACK_SOCKET": "/run/sack", "SLURM_CONF": "/c"}


def test_a_node_limit_that_the_partition_does_not_explain_is_waited_out(fake, local):
    fake("squeue", "echo 'pilotage|7|PENDING||N/A|run-1|PartitionNodeLimit'")
    fake("sinfo", "echo 'pilotage|main*|up|infinite|4|8|1000|NO|1-infinite|n[1-4]|(null)'")

    def status(nodes):
        described = Site(provider="slurm", allocation=Allocation(nodes=nodes))
        return providers.load(described, local.folder).poll("run-", [])[Handle("run-1", "7")]

    assert status(4) == Waiting("PartitionNodeLimit")
    assert status(5).key == "allocation.nodes"


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("", ["--account=theirs", "--clusters=far"]),
        ('slurm.account = "mine"', ["--account=mine", "--clusters=far"]),
        ('slurm.options = ["-A mine", "-Mnear"]', []),
        ('slurm.submit = "salloc"', ["--account=interactive"]),
    ],
)
def test_exported_options_never_replace_the_site_files(local, monkeypatch, text, flags):
    monkeypatch.setenv("SBATCH_ACCOUNT", "theirs")
    monkeypatch.setenv("SBATCH_CLUSTERS", "far")
    monkeypatch.setenv("SBATCH_QOS", "")
    monkeypatch.setenv("SALLOC_ACCOUNT", "interactive")
    # As a dispatcher gets it, whose own environment may differ.
    recorded = site.encode(site.load(local.write("s.toml", f'provider = "slurm"\n{text}')))

    command = asking.sbatch(site.decode(recorded), REQUEST)

    assert [w for w in command if w.startswith(("--account", "--clusters", "--qos"))] == flags
