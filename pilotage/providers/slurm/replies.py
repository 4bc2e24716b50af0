"""What SLURM's replies mean. No I/O."""

import re
from dataclasses import dataclass
from typing import Literal

from pilotage.providers.commands import Reply
from pilotage.providers.outcomes import (
    Busy,
    Ended,
    Granted,
    Handle,
    Rejected,
    Running,
    Status,
    Submitted,
    Unknown,
    Waiting,
)
from pilotage.providers.slurm import hostlist
from pilotage.providers.slurm.asking import MARK
from pilotage.text import units


@dataclass(frozen=True)
class Row:
    """One line of the queue, in squeue's words."""

    id: str
    state: str
    nodes: str
    start: str
    name: str
    reason: str


DEFERRED = "scheduling attempts deferred"
# The request reached the controller, or may have, and no answer came back.
_LOST = (
    "Socket timed out|Zero Bytes were|Connection reset|Unexpected (message|missing socket)"
    "|(send|receive|shutdown) failure"
)
_AT_LIMIT = r"(QOS|Assoc)(Max|Grp)SubmitJob|MaxSubmitJobsPerAccount"
_TEMPORARY = (
    "Requested nodes are busy|Immediate execution impossible|Connection timed out"
    "|Required node not available|Partition in DOWN state|Required partition not available"
    "|Requested reservation is in use|Unable to contact slurm controller|in standby mode"
    "|Protocol authentication error|Resource temporarily unavailable|MaxJobCount limit reached"
    "|Rate limit exceeded|Invalid authentication credential|Communication connection failure"
    "|Unable to create job record|Licenses currently unavailable|reservation not usable now"
    "|System submissions disabled|due to maintenance reservation"
)

# Limits on a single job, which no wait will lift. They appear as refusals and as queue reasons.
_PER_JOB = (
    (r"(QOS|Assoc)MaxWallDurationPerJob", "allocation.walltime"),
    (r"(QOS|Assoc)(MaxCpuPer(Job|Node)|MinCpu)", "allocation.cores"),
    (r"(QOS|Assoc)(MaxNodePerJob|MinNode)", "allocation.nodes"),
    (r"(QOS|Assoc)(MaxMem(ory)?Per(Job|Node)|MinMem)|MaxMemPerLimit", "allocation.memory"),
    (r"(QOS|Assoc)(MaxGRESPer(Job|Node)|MinGRES)", "allocation.gpus"),
    (r"(QOS|Assoc)(Max\w*Per(Job|Node)|Min[A-Z])", "allocation"),
)
# The first match names the key.
_WRONG = (
    *_PER_JOB,
    ("Invalid account", "slurm.account"),
    ("Invalid partition|No partition specified|group not permitted", "slurm.partition"),
    ("Invalid qos", "slurm.qos"),
    ("Invalid feature", "slurm.constraint"),
    ("Invalid (generic resource|GRES|Trackable RES)|GRES option unsupported", "allocation.gpus"),
    ("Invalid node name|nodes not in this partition", "slurm.nodelist"),
    ("reservation is invalid|Access denied to requested reservation", "slurm.reservation"),
    ("Memory (specification|required by task)", "allocation.memory"),
    ("Temporary disk specification", "allocation.disk"),
    ("time limit is invalid|Invalid --time|Time limit specification", "allocation.walltime"),
    ("Node count specification", "allocation.nodes"),
    ("CPU count (per node|specification)", "allocation.cores"),
    ("More processors requested|Requested (node|partition) configuration", "allocation"),
    ("Could not establish a configuration source", "provider"),
    ("Incompatible versions of client and server", "slurm.use"),
    ("does not match any supported policy|Access/permission denied", "slurm"),
    ("Job dependency problem", "slurm.options"),
    ("fatal: .*--|mutually exclusive", "slurm.options"),
    (r"unrecognized option|invalid option|(error|failed): Invalid |Access denied", "slurm.options"),
)
_NEVER_STARTS = (
    *_PER_JOB,
    ("^PartitionTimeLimit", "allocation.walltime"),
    ("^PartitionNodeLimit", "allocation.nodes"),
    ("^PartitionConfig", "allocation"),
    ("^BadConstraints", "slurm.constraint"),
    # Not InvalidAccount: 23.11 without accounting shows that for jobs that then start.
    ("^AccountNotAllowed|account not permitted", "slurm.account"),
    ("^InvalidQOS|^QOSNotAllowed|QOS not permitted", "slurm.qos"),
    ("not in group permitted", "slurm.partition"),
    ("^DependencyNeverSatisfied", "slurm.options"),
)

_ENDINGS: dict[
    str, Literal["finished", "failed", "walltime", "preempted", "node_failure", "cancelled"]
] = {
    "COMPLETED": "finished",
    "FAILED": "failed",
    "OUT_OF_MEMORY": "failed",
    "TIMEOUT": "walltime",
    "DEADLINE": "walltime",
    "PREEMPTED": "preempted",
    "NODE_FAIL": "node_failure",
    "BOOT_FAIL": "node_failure",
    "CANCELLED": "cancelled",
}


def sbatch(name: str, reply: Reply) -> Submitted:
    # Sites' banners hold numbers too, so the id must be a whole line, and the last such line.
    ids = re.findall(
        r"^(?:Submitted batch job )?([0-9]+)(?:(?:;| on cluster )(\S+))?[ \r]*$", reply.stdout, re.M
    )
    if reply.exit == 0 and ids:
        return Granted(Handle(name, *ids[-1]))
    if reply.exit == 0:
        return Unknown(f"sbatch succeeded, but gave no job id: {reply.said}")
    return refusal(reply)


def salloc(name: str, log: str, exit: int | None, immediate: bool) -> Submitted | None:
    """Reads salloc's output so far, and its status once it has ended. None means no answer yet."""
    # Once it is granted, the rest of the log and the status belong to the workers.
    found = re.search(r"^salloc: Granted job allocation ([0-9]+)\n", log, re.M)
    if not found and exit is None and not immediate:
        found = re.search(r"^salloc: Pending job allocation ([0-9]+)\n", log, re.M)
    if found:
        return Granted(Handle(name, found[1]))
    if exit is None:
        return None
    return refusal(Reply(exit if exit > 0 else None, stderr=log or "salloc said nothing"))


def refusal(reply: Reply) -> Busy | Rejected | Unknown:
    # A site's own checks print their verdict on standard output.
    said = f"{reply.stdout.strip()}\n{reply.stderr.strip()}".strip()[-2000:] or reply.said
    if reply.exit is None or re.search(_LOST, said):
        return Unknown(said)
    if reply.exit == 127:
        return Rejected(f"{said}. Is this a SLURM login node?", "provider")
    if re.search(_AT_LIMIT, said):
        return Busy(said, limit=True)
    if re.search(_TEMPORARY, said):
        return Busy(said)
    key = _key(_WRONG, said)
    return Rejected(said, key) if key else Busy(said, ambiguous=True)


def queue(reply: Reply) -> list[Row] | Unknown:
    if reply.exit != 0 or re.search(r"^(squeue: (error|fatal)|slurm_load)", reply.stderr, re.M):
        return Unknown(reply.said)
    return [Row(*fields) for fields in marked(reply.stdout, 6)]


def status(row: Row, partitions: int = 1) -> Status:
    """`partitions` is how many the request names."""
    nodes = hostlist.expand(row.nodes) if row.nodes not in ("n/a", "(null)") else ()
    state = row.state.partition(" ")[0]
    said = state if row.reason in ("", "None") else f"{state} ({row.reason})"
    if state in _ENDINGS:
        return Ended(_ENDINGS[state], said, nodes)
    if state in ("REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT"):
        return Ended("held", said, lingers=True)
    if state == "CONFIGURING":  # Nodes can take many minutes to boot.
        return Waiting(said)
    if state != "PENDING":
        return Running(nodes, suspended=state in ("SUSPENDED", "STOPPED"))
    if re.search(r"^JobH(eld|old)|requeued (in )?held", row.reason):
        return Ended("held", said, lingers=True)
    # With several partitions the reason is about one of them, and another may take the job.
    key = _key(_NEVER_STARTS, row.reason) if partitions == 1 else None
    if key:
        return Rejected(f"it is queued as {row.reason}, and would never start", key)
    start = row.start if row.start[:1].isdigit() else ""
    return Waiting(row.reason if row.reason != "None" else state, start)


def healthy(reply: Reply) -> set[str] | Unknown:
    """The nodes in sinfo's reply that respond and are in service."""
    if reply.exit != 0:
        return Unknown(reply.said)
    # The clusters of a federation can each have a node of one name.
    rows = marked(reply.stdout, 2)
    return {node for node, _ in rows} - {node for node, state in rows if not in_service(state)}


def in_service(state: str) -> bool:
    # `*` marks a silent node. A drained one may be drained because it could not kill a job.
    return (
        re.fullmatch(r"(idle|mixed|allocated|completing|reserved|planned)[+-]?", state) is not None
    )


def cancelled(reply: Reply) -> Unknown | None:
    complaints = [line for line in reply.stderr.splitlines() if "error" in line]
    over = "Invalid job id|already completing or completed|already finished"
    explained = reply.exit == 0 or (reply.exit is not None and bool(complaints))
    if explained and all(re.search(over, line) for line in complaints):
        return None
    return Unknown(reply.said)


def time_limit(text: str) -> float | None:
    """sinfo leaves out the hours of a limit under one, and writes `infinite` for none."""
    try:
        return units.duration(f"0:{text}" if text.count(":") == 1 else text)
    except ValueError:
        return None


def marked(output: str, count: int) -> list[list[str]]:
    """The fields of the lines that are in one of our formats."""
    lines = (line.removeprefix(MARK) for line in output.split("\n") if line.startswith(MARK))
    rows = ([field.strip() for field in line.split("|", count - 1)] for line in lines)
    return [row for row in rows if len(row) == count]


def _key(patterns: tuple[tuple[str, str], ...], said: str) -> str | None:
    return next((key for pattern, key in patterns if re.search(pattern, said)), None)
