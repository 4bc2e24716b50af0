import os
import subprocess
import sys
import time

import pilotage
from pilotage.rundir.ticket import Ticket
from pilotage.worker.agent.resources import Cgroup, detect
from pilotage.worker.job import environment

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


def test_a_job_gets_the_submitters_variables_under_the_schedulers_and_inits():
    submitter = {"A": "mine", "PATH": "/mine", "SLURM_JOB_ID": "1", "SBATCH_QOS": "q", "OLD": "1"}
    own = {"A": "stale", "PATH": "/module", "SLURM_JOB_ID": "2", "SLURM_CPU_BIND": "mask"}
    own["PILOTAGE_BEFORE_INIT"] = "A=stale\nPATH=/bin\nOLD=1"
    assert environment.merge(submitter, own) == {
        "A": "mine",
        "PATH": "/module",
        "SLURM_JOB_ID": "2",
    }


def test_the_nodes_own_python_comes_before_the_submitters_packages():
    theirs = ["/work", "/a/python311.zip", "/a/python3.11", "/a/python3.11/site-packages"]
    assert environment.import_path(theirs, ["/b"]) == ["/work", "/b", theirs[-1]]


def from_zip(worker_zip, source, *path):
    head = f"import sys; sys.path[:0] = {[str(worker_zip), *path]!r}\n"
    command = [sys.executable, "-I", "-S", "-c", head + source]
    return subprocess.run(command, capture_output=True, text=True)


def test_on_a_bare_node_the_submitters_names_import_and_explain_themselves(worker_zip):
    done = from_zip(worker_zip, "from pilotage import Executor, JobError, context; Executor()")
    assert "ImportError: pilotage.Executor needs Pilotage" in done.stderr


def test_the_rest_of_the_package_is_found_where_it_is_installed(worker_zip):
    project = os.path.dirname(os.path.dirname(pilotage.__file__))
    source = "import pilotage; print(pilotage.Executor.__module__, pilotage.context.__module__)"
    done = from_zip(worker_zip, source, project, *sys.path)
    assert done.stdout == "pilotage.client.api.executor pilotage.worker.current\n", done.stderr


def test_a_jobs_own_srun_inherits_no_gpu_count_for_each_task_or_for_all_nodes():
    orders = ("GPUS", "GPUS_PER_TASK", "CPUS_PER_GPU", "TRES_BIND", "OOM_KILL_STEP")
    facts = {"SLURM_GPUS_ON_NODE": "2", "ZE_AFFINITY_MASK": "2,3"}
    own = facts | {f"SLURM_{name}": "1" for name in orders}
    assert environment.merge({"ZE_AFFINITY_MASK": "0"}, own) == facts


def test_the_launch_prefix_keeps_a_job_to_its_own_gpus():
    def prefix(gpus):
        return environment.for_nodes(["n1"], 2, "srun", True, gpus)["PILOTAGE_LAUNCH"]

    assert prefix(None).endswith(" --nodelist=n1")
    assert prefix("2,3") == f"{prefix(None)} env CUDA_VISIBLE_DEVICES=2,3"
    assert prefix("") == f"{prefix(None)} env CUDA_VISIBLE_DEVICES="
