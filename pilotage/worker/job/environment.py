"""The variables and the import path that a job gets."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence

_SCHEDULER = re.compile(
    "(?!SLURM_MPI_TYPE)(SLURMD?|SRUN|SBATCH|SALLOC|_?CONDOR|PMIX?|OMPI_COMM_WORLD)_|BATCH_SYSTEM$"
    "|(CUDA|ROCR|HIP)_VISIBLE_DEVICES$|GPU_DEVICE_ORDINAL$|ZE_AFFINITY_MASK$"
)
_NODE = ("HOSTNAME", "TMPDIR", "TMP", "TEMP", "XDG_RUNTIME_DIR")
_BEFORE_INIT = "PILOTAGE_BEFORE_INIT"
_THREADS = (
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS"),
    *("VECLIB_MAXIMUM_THREADS", "NUMEXPR_NUM_THREADS", "NUMBA_NUM_THREADS"),
    *("GOMAXPROCS", "JULIA_NUM_THREADS"),  # HTCondor sets these to the whole allocation's cores.
)
# These describe the workers' own step. An `srun` or `mpiexec` in a job would take them as orders.
_STEP = re.compile(
    "SLURM_(STEP(?!MGR)|CPU_BIND|MEM_BIND|NTASKS|NPROCS|PROCID|LOCALID|GTIDS|DISTRIBUTION|SRUN_COMM"
    "|GPUS$|GPUS_PER_|CPUS_PER_GPU|GPU_BIND|TRES_BIND|OOM_KILL_STEP"
    "|CPUS_PER_TASK|TRES_PER_TASK|TASK_PID|EXPORT_ENV|PMI)|SRUN_CPUS_PER_TASK|PMIX?_|OMPI_COMM_"
    "|OMPI_(MCA_(ess|orte|pmix|mpi_oversubscribe|initial_wdir|shmem)|APP_|ARGV|COMMAND|FI|NUM|UNIV)"
    "|OMPI_MCA_(rmaps_base_mapping|hwloc_base_binding)_policy"
)
# The workers' step holds every core and all the memory, so a job's step must share them.
_BESIDE = ("--overlap", "--mem=0")
_WHOLE = {"SLURM_TASKS_PER_NODE": "SLURM_JOB_CPUS_PER_NODE", "SLURM_NNODES": "SLURM_JOB_NUM_NODES"}


def _is_the_nodes(name: str, own: Mapping[str, str]) -> bool:
    """Whether the node's value wins: the scheduler or `init` set it, or it describes the node."""
    if name in _NODE or _SCHEDULER.match(name):
        return True
    before = own.get(_BEFORE_INIT)
    return before is not None and name in own and f"\n{name}={own[name]}\n" not in f"\n{before}\n"


def allowed(named: Mapping[str, str], own: Mapping[str, str]) -> dict[str, str]:
    """Those of the submitter's variables that apply on a node which shares no files."""
    return {name: value for name, value in named.items() if not _is_the_nodes(name, own)}


def merge(submitter: Mapping[str, str], own: Mapping[str, str]) -> dict[str, str]:
    """The submitter's variables, under those that the scheduler and `init` set on this node."""
    merged = {name: value for name, value in submitter.items() if not _SCHEDULER.match(name)}
    before = own.get(_BEFORE_INIT)
    for name, value in own.items():
        if not submitter or _is_the_nodes(name, own):
            merged[name] = value
    if before and submitter:
        for name in re.findall(r"^(\w+)=", before, re.MULTILINE):
            if name not in own:  # `init` unset it.
                merged.pop(name, None)
    merged.pop(_BEFORE_INIT, None)
    for name in filter(_STEP.match, own):
        merged.pop(name, None)
    # `mpiexec` reads the size of the allocation from these, which the step has narrowed.
    for name, whole in _WHOLE.items():
        if whole in merged:
            merged[name] = merged[whole]
    return merged


def for_slot(cores: int, chosen: Mapping[str, str]) -> dict[str, str]:
    """Thread counts for a job's cores. The user's own, in `chosen`, stay if they are no higher."""
    variables = {"PILOTAGE_CORES": str(cores)}
    for name in _THREADS:
        # These libraries obey OpenMP's count when their own is not set.
        follows = name.startswith(("OPENBLAS", "MKL", "BLIS", "NUMEXPR"))
        value = chosen.get(name) or (chosen.get("OMP_NUM_THREADS", "") if follows else "")
        count = re.match(r"\s*([0-9]{1,9})(,|\s*$)", value)
        own = count is not None and 0 < int(count[1]) <= cores
        # OpenMP and Julia also take a list, which the others would not understand.
        variables[name] = str(cores) if not (own and count) else count[1] if follows else value
    return variables


def for_nodes(
    nodes: Sequence[str], cores: int, launcher: str, slurm: bool, gpus: Mapping[str, str]
) -> dict[str, str]:
    """The job's nodes, and a prefix that starts one task on each of its cores on each of them.

    `gpus` has the variables that keep a job on one node to its own GPUs.
    """
    tasks = str(len(nodes) * cores)
    if slurm and launcher != "mpiexec":
        launch = ["srun", *_BESIDE, f"--nodes={len(nodes)}", f"--ntasks={tasks}"]
        launch += [f"--ntasks-per-node={cores}", "--cpus-per-task=1", "--cpu-bind=none"]
        launch += [f"--nodelist={','.join(nodes)}"]
        if gpus:  # SLURM points each step at all of the allocation's GPUs.
            launch += ["env", *(f"{name}={value}" for name, value in gpus.items())]
    else:
        hosts = ",".join(f"{node}:{cores}" for node in nodes)
        launch = ["mpiexec", "-n", tasks, "-host", hosts]
    found = {"PILOTAGE_NODES": ",".join(nodes), "PILOTAGE_LAUNCH": shlex.join(launch)}
    if slurm:
        # For the `srun` with which `mpiexec` starts its daemons: Open MPI's, then MPICH's.
        for name in ("OMPI_MCA_plm_slurm_args", "HYDRA_LAUNCHER_EXTRA_ARGS"):
            found[name] = " ".join(_BESIDE)
    return found


def import_path(submitter: Sequence[str], own: Sequence[str]) -> list[str]:
    """The user's folders, then this Python's own, then the packages of the submitter's Python."""
    folders, packages = [], []
    for entry in submitter:
        name = os.path.basename(entry)
        if name in ("site-packages", "dist-packages"):
            packages.append(entry)
        elif not re.fullmatch(r"python3\.?\d+t?(\.zip)?|lib-dynload", name):
            folders.append(entry)
    return list(dict.fromkeys([*folders, *own, *packages]))
