"""SLURM's command lines. No I/O."""

import math
import os
import re
from collections.abc import Mapping, Sequence

from pilotage import launcher
from pilotage.providers.base import Request
from pilotage.providers.slurm import hostlist
from pilotage.site import Allocation, Site

# Sites print banners, so each of our lines has a mark. The reason is free text, and comes last.
MARK = "pilotage|"
_JOB_FORMAT = f"{MARK}%i|%T|%N|%S|%j|%r"
_STEP_FORMAT = f"{MARK}%i|RUNNING|%N||%j|"

# Such variables act as options, or describe an enclosing job and so break the new job's srun.
_SCHEDULERS = ("SLURM_", "SLURMD_", "SRUN_", "SBATCH_", "SALLOC_", "SQUEUE_", "SCANCEL_", "SINFO_")
# These tell SLURM's commands where the controller is, and how to authenticate to it.
_NEEDED = (
    *("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT"),
    *("SLURM_SACK_SOCKET", "SLURM_SACK_KEY", "SLURM_SACK_JWKS"),
)
# Under SchedulerParameters=defer, a request must wait for the scheduler's next pass. By default
# there is one each minute.
_DEFERRED_WAIT = 60


def environment(inherited: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in inherited.items()
        if name in _NEEDED or not name.startswith(_SCHEDULERS)
    }


def sbatch(site: Site, request: Request) -> list[str]:
    return [
        "sbatch",
        "--parsable",
        "--no-requeue",
        f"--chdir={request.folder.absolute()}",
        f"--output={literal(str(request.folder.absolute() / launcher.LOG))}",
        "--open-mode=append",
        *_allocation(site, request),
        script(request),
    ]


def salloc(site: Site, request: Request, *, deferred: bool = False) -> list[str]:
    wait = f"={_DEFERRED_WAIT}" if deferred else ""
    immediate = [f"--immediate{wait}"] if site.slurm.immediate else []
    return ["salloc", *immediate, *_allocation(site, request), *_from_here(site, request, [])]


def inside(site: Site, request: Request) -> list[str]:
    step = [f"--jobid={site.slurm.job}", f"--job-name={request.name}"]
    return _from_here(site, request, step)


def squeue(cluster: str, *, steps: bool = False) -> list[str]:
    what = (
        ["--steps", f"--format={_STEP_FORMAT}"]
        if steps
        else ["--states=all", f"--format={_JOB_FORMAT}"]
    )
    # --all includes hidden partitions.
    return ["squeue", *_on(cluster), "--noheader", "--all", f"--user={os.getuid()}", *what]


def sinfo(cluster: str, nodes: Sequence[str]) -> list[str]:
    listed = ["--Node", f"--nodes={','.join(nodes)}", f"--format={MARK}%N|%T"]
    return ["sinfo", *_on(cluster), "--noheader", "--all", *listed]


def partitions(cluster: str, *, hidden: bool = False) -> list[str]:
    """A line for each kind of node in each partition. `hidden` adds the hidden partitions."""
    listed = ["--exact", f"--format={MARK}%P|%a|%l|%D|%c|%m|%h|%s|%N|%G"]
    return ["sinfo", *_on(cluster), "--noheader", *(["--all"] if hidden else []), *listed]


def scancel(cluster: str, ids: Sequence[str]) -> list[str]:
    return ["scancel", *_on(cluster), *ids]


def literal(path: str) -> str:
    """A path as a filename pattern. One backslash anywhere turns off all of the % symbols."""
    return path.replace("\\", "\\\\") if "\\" in path else path.replace("%", "%%")


def clusters(site: Site) -> list[str]:
    """The clusters that the site's own options send allocations to."""
    values, _ = take(site.slurm.options, "-M", "--clusters", "--cluster")
    return values[-1].split(",") if values else []


def partition(site: Site) -> str | None:
    """The partition that is asked for. The site's own options come last, so they win."""
    values, _ = take(site.slurm.options, "-p", "--partition")
    return values[-1] if values else site.slurm.partition


def excluded(site: Site, request: Request) -> list[str]:
    """The user's own exclusions, and the benched nodes that the user does not insist on."""
    own, _ = take(site.slurm.options, "-x", "--exclude")
    wanted, _ = take(site.slurm.options, "-w", "--nodelist")
    required = hostlist.expand(",".join([site.slurm.nodelist or "", *wanted]))
    return own + [node for node in request.exclude if node not in required]


def omitted(site: Site) -> set[str]:
    """The keys that produce no flag. SLURM refuses a resource that is asked for in two ways."""
    omit: set[str] = set(site.slurm.omit)
    resources, options = take(site.slurm.options, "--gres=", "--gres")
    # Other resources have names such as gpumem, and ask for no GPU.
    by_name = re.search(r"(^|,)(gres[:/])?gpu($|[:,])", ",".join(resources))
    if by_name or any(word.startswith(("--gpus", "-G")) for word in options):
        omit.add("gpus")
    if any(word.startswith("--mem-per-") for word in options):
        omit.add("memory")
    if any(word.startswith("--cpus-per-gpu") for word in options):
        omit.add("cores")
    return omit


def node_range(asked: Allocation) -> int | str | None:
    return f"{asked.least.nodes}-{asked.nodes}" if asked.least.nodes else asked.nodes


def megabytes(size: int | None) -> int | None:
    return size and math.ceil(size / 2**20)


def _allocation(site: Site, request: Request) -> list[str]:
    asked, slurm = (request.site or site).allocation, site.slurm
    _, options = take(slurm.options, "-x", "--exclude")
    omit = omitted(site)
    values = {
        "job-name": request.name,
        "nodes": node_range(asked),
        "cpus-per-task": "cores" not in omit and asked.cores,
        "mem": "memory" not in omit and asked.memory and f"{megabytes(asked.memory)}M",
        "gpus-per-node": "gpus" not in omit and asked.gpus,
        "tmp": "disk" not in omit and asked.disk and f"{megabytes(asked.disk)}M",
        "time": asked.walltime and clock(asked.walltime),
        "time-min": asked.least.walltime and clock(asked.least.walltime),
        "partition": slurm.partition,
        "account": slurm.account,
        "qos": slurm.qos,
        "constraint": slurm.constraint,
        "reservation": slurm.reservation,
        "nodelist": slurm.nodelist,
        "exclude": ",".join(excluded(site, request)),
    }
    flags = [f"--{name}={value}" for name, value in values.items() if value]
    return [*flags, *(["--exclusive"] if slurm.exclusive else []), "--no-kill", *options]


def _from_here(site: Site, request: Request, step: list[str]) -> list[str]:
    """Start the script on the submitting host, and its worker on a node."""
    if launcher.name(site) == "single":
        return ["env", "-u", "SLURM_JWT", *launcher.srun("1"), *step, "bash", script(request)]
    return ["bash", script(request), *step]


def script(request: Request) -> str:
    return str(request.folder.absolute() / launcher.SCRIPT)


def take(options: Sequence[str], short: str, *long: str) -> tuple[list[str], list[str]]:
    """The values given to one option, and all the other words."""
    values, rest = [], []
    words = iter(options)
    for word in words:
        if word == short or word in long:
            values.append(next(words, ""))
        elif word.partition("=")[0] in long:
            values.append(word.partition("=")[2])
        elif word.startswith(short):
            values.append(word.removeprefix(short))
        else:
            rest.append(word)
    return values, rest


def _on(cluster: str) -> list[str]:
    return [f"--clusters={cluster}"] if cluster else []


def clock(seconds: float) -> str:
    minutes, second = divmod(math.ceil(seconds), 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours:02}:{minute:02}:{second:02}"
