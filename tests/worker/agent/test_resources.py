import time

from pilotage.rundir.ticket import Ticket
from pilotage.worker.agent.resources import Cgroup, detect

TICKET = Ticket("/run", "id", "a-1", [], 0, 900, 60)


def cgroup(root, listing="", **files):
    (root / "job").mkdir()
    (root / "listing").write_text(listing)
    for name, text in files.items():
        (root / "job" / name.replace("_", ".", 1)).write_text(text)
    return Cgroup(str(root), str(root / "listing"))


def test_the_limits_of_an_enclosing_cgroup_cap_what_slurm_states(tmp_path):
    group = cgroup(
        tmp_path,
        "0::/job/step\n",
        memory_max="1048576\n",
        cpu_max="150000 100000\n",
        memory_events="oom 3\noom_kill 2\n",
    )
    stated = {"SLURM_CPUS_ON_NODE": "8", "SLURM_MEM_PER_CPU": "100", "SLURMD_NODENAME": "n7"}
    grant = detect(TICKET, stated, group, time.time())
    assert (grant.node, grant.cores, grant.memory, group.oom_kills()) == ("n7", 1, 2**20, 2)


def test_htcondors_machine_ad_gives_the_slot_and_the_ticket_caps_it(tmp_path):
    (tmp_path / "ad").write_text(
        'Cpus = 1\nMemory = 64\nMachine = "n2"\nAssignedGPUs = "GPU-a,GPU-b"'
    )
    stated = {"_CONDOR_MACHINE_AD": str(tmp_path / "ad")}
    grant = detect(TICKET._replace(gpus=1), stated, cgroup(tmp_path), time.time())
    assert (grant.node, grant.cores, grant.memory, grant.gpus) == ("n2", 1, 2**26, ["GPU-a"])
