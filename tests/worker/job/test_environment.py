from pilotage.worker.job import environment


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


def test_a_jobs_own_srun_inherits_no_gpu_count_for_each_task_or_for_all_nodes():
    orders = (
        "GPUS",
        "GPUS_PER_TASK",
        "GPUS_PER_NODE",
        "CPUS_PER_GPU",
        "TRES_BIND",
        "OOM_KILL_STEP",
    )
    facts = {"SLURM_GPUS_ON_NODE": "2", "ZE_AFFINITY_MASK": "2,3", "SLURM_STEPMGR": "n1"}
    own = facts | {f"SLURM_{name}": "1" for name in orders}
    assert environment.merge({"ZE_AFFINITY_MASK": "0"}, own) == facts


def test_the_launch_prefix_keeps_a_job_to_its_own_gpus():
    def prefix(gpus):
        return environment.for_nodes(["n1"], 2, "srun", True, gpus)["PILOTAGE_LAUNCH"]

    assert prefix({}).endswith(" --nodelist=n1")
    assert prefix({"A": "2,3", "B": ""}) == f"{prefix({})} env A=2,3 B="


def test_the_users_thread_counts_stay_up_to_the_jobs_cores():
    chosen = {"OMP_NUM_THREADS": "2,1", "MKL_NUM_THREADS": "64", "JULIA_NUM_THREADS": "auto"}
    found = environment.for_slot(4, chosen)
    libraries = ("OMP", "OPENBLAS", "MKL", "JULIA", "NUMBA")
    assert [found[f"{name}_NUM_THREADS"] for name in libraries] == ["2,1", "2", "4", "4", "4"]


def test_a_named_variable_yields_to_init_and_to_the_scheduler():
    own = {"A": "node", "B": "init", "PILOTAGE_BEFORE_INIT": "A=node"}
    named = dict.fromkeys(("A", "B", "C", "SLURM_JOB_ID"), "login")
    assert environment.allowed(named, own) == {"A": "login", "C": "login"}
