"""Finds what is wrong with a request without submitting it."""

import os
import shutil
from importlib.util import find_spec

from pilotage import launcher
from pilotage.base.errors import SiteError
from pilotage.providers import survey
from pilotage.providers.base import Request
from pilotage.providers.commands import Commands
from pilotage.providers.htcondor import description
from pilotage.providers.outcomes import Busy, Partition, Rejected
from pilotage.providers.slurm import asking, partitions, replies, settings
from pilotage.site import Site


def programs(site: Site) -> tuple[str, ...] | None:
    """The commands that the site needs, or None if it uses Python bindings. Raises SiteError."""
    slurm = site.provider == "slurm"
    use, bindings = (site.slurm.use, "pyslurm") if slurm else (site.htcondor.use, "htcondor2")
    needed = survey.PROGRAMS.get(site.provider, ())
    missing = [program for program in needed if not shutil.which(program)]
    if missing and (use == "commands" or (use is None and not find_spec(bindings))):
        raise SiteError(
            f"Not on the PATH: {', '.join(missing)}. Work on a login node, or load the "
            "scheduler's module."
        )
    return None if use == "bindings" or missing else needed


def environment_notes(site: Site) -> list[str]:
    """Which of the scheduler's variables apply to the site, and which do not."""
    notes = [f"{name} sets {key}" for name, key in site.slurm.variables.items()]
    if site.provider == "slurm" and (ignored := settings.ignored_variables(site)):
        notes.append(f"Allocations ignore {', '.join(ignored)}. Use slurm.options instead.")
    return notes


def possible(site: Site) -> bool:
    """Whether the site submits allocations, and the command for a dry run is here."""
    needed = survey.PROGRAMS.get(site.provider)
    return bool(needed and shutil.which(needed[0])) and site.slurm.submit != "inside"


def rehearse(site: Site, request: Request) -> Busy | Rejected | None:
    """The scheduler's own dry run, and the limits that it lets pass. None if all is well."""
    if site.provider == "htcondor":
        script = launcher.write(site, request.folder)
        submitted = description.describe(site, request.name, [script.name], ())
        reply = Commands().run(
            ["condor_submit", "-dry-run", os.devnull, "-"], stdin=submitted, cwd=request.folder
        )
        return None if reply.exit == 0 else Rejected(reply.said, "[htcondor]")
    offered = [] if asking.clusters(site) else survey.take("slurm").partitions
    if trouble := _check_partition(site, offered):
        return settings.mention_variable(site, trouble)
    launcher.write(site, request.folder)
    program, *options = asking.sbatch(site, request)
    reply = Commands(asking.environment(os.environ)).run([program, "--test-only", *options])
    if reply.exit == 0:
        return None
    outcome = replies.refusal(reply)
    if not isinstance(outcome, Rejected):
        return outcome if isinstance(outcome, Busy) else Busy(outcome.said)
    if outcome.key == "allocation":
        outcome = partitions.explain(site, outcome, offered)
    return settings.mention_variable(site, outcome)


def _check_partition(site: Site, offered: list[Partition]) -> Rejected | None:
    """`--test-only` passes a partition that is down, and a time that it will never allow."""
    named = asking.partition(site)
    partition = partitions.chosen(site, offered)
    if partition is None or (site.slurm.qos and not named):  # A QOS may choose the partition.
        return None
    if partition.state != "up":
        others = ", ".join(p.name for p in offered if p.state == "up")
        return Rejected(
            f'The partition "{partition.name}" is {partition.state}. These are up: {others}.',
            "slurm.partition" if named == site.slurm.partition else "slurm.options",
        )
    key, fact = partitions.exceeded(site, partition) or ("", "")
    # A QOS may lift the limit on time.
    return Rejected(f"The {fact}.", key) if key.endswith("time") and not site.slurm.qos else None
