"""Finds what is wrong with a request without submitting it."""

import os

from pilotage import launcher
from pilotage.providers import survey
from pilotage.providers.base import Request
from pilotage.providers.commands import Commands
from pilotage.providers.htcondor import description
from pilotage.providers.outcomes import Busy, Rejected
from pilotage.providers.slurm import asking, replies
from pilotage.site import Site


def rehearse(site: Site, request: Request) -> Busy | Rejected | None:
    """The scheduler's own dry run, and the limits that it lets pass. None if all is well."""
    if site.provider == "htcondor":
        script = launcher.write(site, request.folder)
        submitted = description.describe(site, request.name, [script.name], ())
        reply = Commands().run(
            ["condor_submit", "-dry-run", os.devnull, "-"], stdin=submitted, cwd=request.folder
        )
        return None if reply.exit == 0 else Rejected(reply.said, "[htcondor]")
    if not asking.clusters(site) and (trouble := _check_partition(site)):
        return trouble
    launcher.write(site, request.folder)
    program, *options = asking.sbatch(site, request)
    reply = Commands(asking.environment(os.environ)).run([program, "--test-only", *options])
    if reply.exit == 0:
        return None
    outcome = replies.refusal(reply)
    return outcome if isinstance(outcome, Busy | Rejected) else Busy(outcome.said)


def _check_partition(site: Site) -> Busy | Rejected | None:
    """`--test-only` passes a partition that is down, and a time that it will never allow."""
    partitions, named = survey.take("slurm").partitions, asking.partition(site)
    others = ", ".join(p.name for p in partitions if p.state == "up")
    for partition in partitions:
        if partition.name != named if named else not partition.default or site.slurm.qos:
            continue
        if partition.state != "up":
            return Rejected(
                f'The partition "{partition.name}" is {partition.state}. These are up: {others}.',
                "slurm.partition" if named == site.slurm.partition else "slurm.options",
            )
        asked, limit = site.allocation.walltime, partition.walltime
        if asked and limit and asked > limit and not site.slurm.qos:  # A QOS may lift it.
            return Rejected(
                f'The partition "{partition.name}" allows {limit / 60:g} minutes, '
                f"and the site asks for {asked / 60:g}.",
                "allocation.walltime",
            )
    return None
