"""SLURM's traits, and its own checks of a site file."""

import os
import re

from msgspec.structs import replace

from pilotage.site import Site, Traits
from pilotage.site.parse import refuse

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


def traits(site: Site) -> Traits:
    # srun is the launcher because only its tasks get SLURM's early warning of preemption.
    if site.slurm.submit == "inside":
        return Traits("inside", launcher="srun")
    return Traits("slurm", launcher="srun", node_count="SLURM_JOB_NUM_NODES")


def complete(site: Site) -> Site:
    slurm, path = site.slurm, site.source
    if slurm.immediate and slurm.submit != "salloc":
        refuse(path, "slurm.immediate", 'only salloc can refuse to queue. Add submit = "salloc".')
    if slurm.use == "bindings" and slurm.submit != "sbatch":
        refuse(path, "slurm.use", 'the bindings serve only submit = "sbatch". Write "commands".')
    for word in slurm.options:
        option = word.partition("=")[0] if word.startswith("--") else word[:2]
        if option in _FORBIDDEN:
            refuse(path, "slurm.options", f"{option} {_FORBIDDEN[option]}. Remove it.")
    return _inside(site) if slurm.submit == "inside" else site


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
