"""What a scheduler says that it offers, for `pilotage init` and `pilotage doctor`."""

import getpass
import json
import os
from dataclasses import dataclass, field, replace

from pilotage.base.errors import SiteError, Tempfail
from pilotage.providers.commands import Commands
from pilotage.providers.outcomes import Partition
from pilotage.providers.slurm import asking, partitions

PROGRAMS = {
    "slurm": ("sbatch", "salloc", "srun", "squeue", "scancel", "sinfo"),
    "htcondor": ("condor_submit", "condor_q", "condor_rm", "condor_history", "condor_status"),
}
WITH_PARTITIONS = ("slurm",)
_LIMIT = 30.0


@dataclass
class Survey:
    partitions: list[Partition]
    accounts: list[str] = field(default_factory=list)  # The user's default comes first.
    pool: bool = False  # It is one pool, without partitions, accounts or a useful default memory.


def take(provider: str) -> Survey:
    commands = Commands(asking.environment(os.environ))
    if provider == "htcondor":
        attributes = "Machine,TotalCpus,TotalMemory,TotalGPUs"
        slots = _ask(commands, "condor_status", "-json", "-attributes", attributes)
        return Survey(parse_slots(slots), pool=True)
    listing = _ask(commands, *asking.partitions(""))
    # Without accounting this fails, and any account or none is accepted.
    user = ["show", "user", getpass.getuser(), "withassoc", "format=DefaultAccount,Account"]
    reply = commands.run(["sacctmgr", "--noheader", "--parsable2", *user], limit=_LIMIT)
    rows = [line.split("|") for line in reply.stdout.splitlines() if line.count("|") == 1]
    accounts = [name for row in rows for name in row if name] if reply.exit == 0 else []
    offered = partitions.parse(listing)
    if "select/linear" in commands.run(["scontrol", "show", "config"], limit=_LIMIT).stdout:
        offered = [replace(partition, shared=False) for partition in offered]
    return Survey(offered, list(dict.fromkeys(accounts)))


def _ask(commands: Commands, *command: str) -> str:
    reply = commands.run(command, limit=_LIMIT)
    if reply.exit == 127:
        raise SiteError(
            f"{command[0]} is not on the PATH. Work on a login node, or load its module."
        )
    if reply.exit != 0:
        raise Tempfail(f"{command[0]} failed: {reply.said}\nTry again when the scheduler answers.")
    return reply.stdout


def parse_slots(listing: str) -> list[Partition]:
    """An HTCondor pool as one partition. Its GPUs are the most that a machine has."""
    try:
        ads = json.loads(listing[listing.find("[") :] or "[]")
    except ValueError:
        return []
    machines = {ad.get("Machine"): ad for ad in ads}.values()

    def numbers(name: str) -> list[int]:
        return [int(ad[name]) for ad in machines if isinstance(ad.get(name), int | float)] or [0]

    cores, memory = min(numbers("TotalCpus")), min(numbers("TotalMemory")) * 2**20
    pool = Partition("pool", cores, memory, max(numbers("TotalGPUs")), len(machines), default=True)
    return [pool] if machines else []
