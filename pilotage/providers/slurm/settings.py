"""SLURM's traits, and its own checks of a site file."""

import os
import re

from msgspec.structs import replace

from pilotage.providers.outcomes import Rejected
from pilotage.providers.slurm import asking
from pilotage.site import Site, Traits
from pilotage.site.parse import refuse
from pilotage.site.types import without_ranges

_FORBIDDEN = {
    option: why
    for options, why in (
        ("-J --job-name", "would replace the name by which Pilotage finds its allocations"),
        ("-o --output -e --error -D --chdir", "would move the log out of the run directory"),
        ("-a --array --wrap --test-only --no-shell", "would not start one allocation of workers"),
        ("-W --wait -Q --quiet", "would hide the scheduler's answer"),
        ("--requeue", "could run an allocation on two nodes at once"),
    )
    for option in options.split()
}
_SIZES = {
    "nodes": ("-N", "--nodes"),
    "cores": ("-c", "--cpus-per-task"),
    "memory": ("--mem=", "--mem"),
    "walltime": ("-t", "--time"),
}
# What follows SBATCH_ or SALLOC_ in a variable's name: the key that it sets, and SLURM's options.
_VARIABLES = {
    "ACCOUNT": ("slurm.account", "-A", "--account"),
    "PARTITION": ("slurm.partition", "-p", "--partition"),
    "QOS": ("slurm.qos", "-q", "--qos"),
    "CONSTRAINT": ("slurm.constraint", "-C", "--constraint"),
    "RESERVATION": ("slurm.reservation", "--reservation", "--reservation"),
    "WCKEY": ("slurm.options", "--wckey", "--wckey"),
    "CLUSTERS": ("slurm.options", "-M", "--clusters", "--cluster"),
    "TIMELIMIT": ("allocation.walltime", "-t", "--time"),
}


def traits(site: Site) -> Traits:
    # srun is the launcher because only its tasks get SLURM's early warning of preemption.
    if site.slurm.submit == "inside":
        return Traits("inside", launcher="srun")
    return Traits(
        "slurm",
        launcher="srun",
        node_count="SLURM_JOB_NUM_NODES",
        refuses_impossible=True,
        runs_dispatcher=site.slurm.submit == "sbatch",
        elastic=True,
        end_time='SLURM_TIME_FORMAT=%s squeue --noheader --format=%e --jobs="$SLURM_JOB_ID"',
    )


def complete(site: Site) -> Site:
    slurm, path = site.slurm, site.source
    if slurm.immediate and slurm.submit != "salloc":
        refuse(path, "slurm.immediate", 'only salloc can refuse to queue. Add submit = "salloc".')
    if slurm.use == "bindings" and slurm.submit != "sbatch":
        refuse(path, "slurm.use", 'the bindings serve only submit = "sbatch". Write "commands".')
    if site.dispatcher.batch and site.worker.shared_filesystem is False:
        why = "its node must see the run directory, but worker.shared_filesystem is false."
        refuse(path, "dispatcher.batch", f"{why} Remove one of them.")
    for table, options in (("slurm", slurm.options), ("dispatcher", site.dispatcher.options)):
        for word in options:
            option = word.partition("=")[0] if word.startswith("--") else word[:2]
            if option in _FORBIDDEN:
                refuse(path, f"{table}.options", f"{option} {_FORBIDDEN[option]}. Remove it.")
    if slurm.submit == "inside":
        return _inside(without_ranges(site))
    return _with_variables(without_ranges(site, *fixed) if (fixed := _fixed(site)) else site)


def _fixed(site: Site) -> set[str]:
    """The keys whose flags do not decide what an allocation gets, so a range saves nothing."""
    options, keys = site.slurm.options, asking.omitted(site) - {"disk"}
    if site.slurm.exclusive or "--exclusive" in options:
        keys |= {"cores", "memory", "gpus"}
    if site.slurm.nodelist:
        keys.add("nodes")
    return keys | {key for key, names in _SIZES.items() if asking.take(options, *names)[0]}


def _with_variables(site: Site) -> Site:
    """Apply SBATCH_ACCOUNT and its kin where the file is silent.

    They become part of the site, so a dispatcher that starts elsewhere charges the same account.
    """
    for name, (key, *spellings) in _VARIABLES.items():
        slurm, variable = site.slurm, f"{site.slurm.submit.upper()}_{name}"
        value = os.environ.get(variable, "").strip()
        table, _, field = key.partition(".")
        stated = field != "options" and getattr(getattr(site, table), field)
        if not value or stated or asking.take(slurm.options, *spellings)[0]:
            continue
        if not value.isprintable():
            refuse(variable, key, "it holds a control character. Export it again, on one line.")
        if field in ("options", "walltime"):  # SLURM has more ways to write a time than we read.
            slurm = replace(slurm, options=(f"{spellings[1]}={value}", *slurm.options))
        else:
            slurm = replace(slurm, **{field: value})
        site = replace(site, slurm=replace(slurm, variables={**slurm.variables, variable: key}))
    return site


def mention_variable(site: Site, rejected: Rejected) -> Rejected:
    """The user would look in vain for a key that the environment has set."""
    names = [name for name, key in site.slurm.variables.items() if key == rejected.key]
    if not names:
        return rejected
    return Rejected(f"{rejected.said}\n{' and '.join(names)} set this.", rejected.key)


def ignored_variables(site: Site) -> list[str]:
    """Those that would change a submission made by hand, and never apply to an allocation."""
    prefix = f"{site.slurm.submit.upper()}_"
    ours = {prefix + name for name in _VARIABLES}
    return sorted(name for name in os.environ if name.startswith(prefix) and name not in ours)


def _inside(site: Site) -> Site:
    """The site, with the shape of the SLURM job that this process runs in."""

    def number(name: str) -> int | None:
        match = re.search("[0-9]+$", os.environ.get(name, ""))  # GPUs may read "a100:2".
        return int(match[0]) if match else None

    job = number("SLURM_JOB_ID")
    if job is None:
        why = '"inside" needs a SLURM job, and SLURM_JOB_ID is not set.'
        refuse(site.source, "slurm.submit", f'{why} Start under sbatch or salloc, or use "sbatch".')
    asked, nodes = site.allocation, number("SLURM_JOB_NUM_NODES") or 1
    if (asked.nodes or 1) > nodes:
        refuse(site.source, "allocation.nodes", f"job {job} has only {nodes}. Leave the key out.")
    # salloc's shell on a login node has only the variables that repeat its options.
    gpus = number("SLURM_GPUS_ON_NODE") or number("SLURM_GPUS_PER_NODE")
    gpus = gpus or (number("SLURM_GPUS") or 0) // nodes or None
    allocation = replace(
        asked,
        nodes=1 if site.worker.launcher == "single" else asked.nodes or nodes,
        gpus=gpus if asked.gpus is None else asked.gpus,
        min=min(asked.min, 1),
        max=min(asked.max, 1),
    )
    return replace(site, allocation=allocation, slurm=replace(site.slurm, job=str(job)))
