"""What HTCondor's refusals, job ads and analyses mean. No I/O."""

import errno
import json
import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from pilotage.providers.htcondor.description import NAME
from pilotage.providers.outcomes import (
    Busy,
    Ended,
    Handle,
    Rejected,
    Running,
    Status,
    Unknown,
    Waiting,
)

Ad = dict[str, Any]  # Any attribute can be absent, null, or an unevaluated expression.

ATTRIBUTES = (
    *(NAME, "ClusterId", "GlobalJobId", "JobStatus", "RemoteHost", "LastRemoteHost"),
    *("NumShadowStarts", "NumHolds", "HoldReason", "HoldReasonCode", "HoldReasonSubCode"),
    *("ExitCode", "ExitBySignal", "ExitSignal", "RemoveReason", "VacateReason"),
    *("LastRejMatchReason", "LastHoldReason", "LastHoldReasonCode", "LastHoldReasonSubCode"),
)
IDLE, REMOVED, COMPLETED, HELD, SUSPENDED = 1, 3, 4, 5, 7
RELEASES = 3  # Of one allocation, before its holds are taken to be permanent.

_WALLTIME = {46, 47}
_BY_POLICY = {3, 21, 26}
_BY_PERSON = 1
_OUT_OF_RESOURCES = 34
# The subcodes that HTCondor's own policies give, and the words of a pool's own policies.
_OUTGROWN = (
    (102, "allocation.memory", "memory"),
    (104, "allocation.disk", "disk"),
    (101, "allocation.cores", "cpu usage|request_cpus"),
)
_RUN_TIME = 103
_TOO_LONG = re.compile(r"(run|wall) ?(time|clock)|time limit|too long", re.IGNORECASE)
_OUTPUT_TRANSFER = {12, 33}
_BAD_DESCRIPTION = {0, 5, 15}
_CANNOT_START = {6, 7, 8, 9, 10, 13, 14, 32}  # Another node, or a later try, may do.


@dataclass(frozen=True)
class Release:
    """It is held, for a reason that may pass."""

    said: str


def accepted(stdout: str) -> str | None:
    """The id in the output of `condor_submit -terse`, which a site's banner may surround."""
    found = re.search(r"^(\d+)\.\d+ - \d+\.\d+\s*$", stdout, re.MULTILINE | re.ASCII)
    return found[1] if found else None


def gist(text: str) -> str:
    """An error message on one line, without the long advice that follows some."""
    return " ".join(text.partition("Extra Info:")[0].split())


def refusal(text: str) -> Busy | Rejected | Unknown:
    """Why a submission failed. Every refusal exits 1, so only its words tell."""
    said = gist(text) or "HTCondor refused without a word."

    def has(*phrases: str) -> bool:
        return any(phrase in said for phrase in phrases)

    # This comes first: a failed commit can carry the reason of an earlier refusal.
    if has("Failed to commit job submission", "Unable to commit transaction"):
        # A schedd that turns a job down says why. One that went away may have committed it.
        if re.search(r"into the queue\. \S|SCHEDD:\d+:", said):
            return Rejected(said, "htcondor.submit")
        return Unknown(said)
    if has("MAX_JOBS_PER_OWNER", "MAX_JOBS_SUBMITTED", "Schedd says -3"):
        return Busy(said, limit=True)
    if has("Parse error", "Failed to parse", "parse_up_to_q_line", "Unbalanced quote"):
        in_requirements = has("expression: Requirements =")
        return Rejected(said, "htcondor.requirements" if in_requirements else "htcondor.submit")
    if has("MAX_JOBS_PER_SUBMISSION", "Schedd says -4", "Failed to create job ad"):
        return Rejected(said, "htcondor.submit")
    if has("doesn't match server's network address"):
        return Rejected(f"{said} These bindings need a token for this schedd.", "htcondor.use")
    if has("Failed to process job credential", "Please visit:"):
        return Rejected(f"{said} Get or renew your credentials, then run this again.")
    if has("DENIED", "Cannot allocate a cluster id", "does not exist", "not allowed to own jobs"):
        return Rejected(said)
    if re.search(r"User (\S+ )?is disabled|Schedd says -[567]\b", said):
        return Rejected(f"{said} The schedd takes no jobs from you. Ask its administrators.")
    if has("Can't find address", "Unable to locate", "SECMAN:2007", "CEDAR:6001"):
        return Busy(said)
    return Busy(said, ambiguous=True)


def ads(stdout: str) -> list[Ad] | Unknown:
    """The output of `-json`. With no match, condor_q prints nothing at all."""
    try:
        found = json.loads(stdout.strip() or "[]")
    except (ValueError, RecursionError):
        found = None
    if isinstance(found, list) and all(isinstance(ad, dict) for ad in found):
        return found
    return Unknown(f"HTCondor's answer is not a list of jobs: {stdout[:200]!r}")


def handle(ad: Ad) -> Handle:
    schedd = _text(ad, "GlobalJobId").partition("#")[0]
    return Handle(unquote(_text(ad, NAME)), str(_number(ad, "ClusterId")), schedd)


def unmatched(ad: Ad) -> bool:
    """Whether it is idle and the negotiator has passed it over."""
    return ad.get("JobStatus") == IDLE and bool(_text(ad, "LastRejMatchReason"))


def status(ad: Ad, released: int = 0) -> Status | Release:
    """`released` counts our own releases, for schedds that do not count holds."""
    state = ad.get("JobStatus")
    if state == IDLE:
        said = _text(ad, "LastRejMatchReason") or "idle"
        if _number(ad, "NumShadowStarts"):
            said += f"; it lost its node ({_text(ad, 'VacateReason') or 'evicted'})"
        return Waiting(said)
    nodes = _nodes(ad)
    # Its worker leaves on the hold's signal, so we may have removed it before we see the hold.
    if state in (HELD, REMOVED) and (ended := _past_a_limit(ad, nodes, held=state == HELD)):
        return ended
    if state == HELD:
        return _held(ad, nodes, max(released, _number(ad, "NumHolds") - 1))
    if state == REMOVED:
        said = _text(ad, "RemoveReason") or "removed"
        return Ended("walltime" if _TOO_LONG.search(said) else "cancelled", said, nodes)
    if state == COMPLETED:
        # Only here has the node reported the end of the job's processes, and only of its last
        # start: an earlier one may live on, cut off.
        dead = nodes if _number(ad, "NumShadowStarts") == 1 else ()
        if ad.get("ExitBySignal") is True:
            return Ended("failed", f"killed by signal {_number(ad, 'ExitSignal')}", nodes, dead)
        code = _number(ad, "ExitCode")
        return Ended("failed" if code else "finished", f"exit code {code}", nodes, dead)
    return Running(nodes, suspended=state == SUSPENDED)


def analysis(stdout: str) -> str:
    """The gist of `condor_q -better-analyze`, or "" if it has none."""
    counts = re.findall(r"^\s+([1-9]\d* (?:slots|are|reject|match|would) .*?)\s*$", stdout, re.M)
    if not re.search(r"No machines matched|did not match any machines", stdout):
        return f"machines: {', '.join(counts)}" if counts else ""
    # Combined steps, such as `[0] && [1]`, mean nothing without the whole table.
    unmet = re.findall(r"^\[\d+\] +0 +([^\[\s].*?)\s*$", stdout, re.MULTILINE)
    parts = ["No machines matched the job's constraints"]
    parts += [f"machines: {', '.join(counts)}"] if counts else []
    parts += [f"no slot has {' or '.join(unmet)}"] if unmet else []
    return "; ".join(parts) + (
        ". Unless the right nodes are down, ask for less in [allocation], "
        "or change htcondor.requirements"
    )


def _past_a_limit(ad: Ad, nodes: tuple[str, ...], held: bool) -> Ended | None:
    """Its ending, if it is or was held for taking more of something than it asked for."""
    hold = "HoldReason" if held else "LastHoldReason"
    code, subcode = _number(ad, f"{hold}Code"), _number(ad, f"{hold}SubCode")
    reason = _text(ad, hold)
    said = f"held with code {code}: {reason}"
    if code in _WALLTIME or (code in _BY_POLICY and subcode == _RUN_TIME):
        return Ended("walltime", said, nodes, lingers=held)
    if code != _OUT_OF_RESOURCES and code not in _BY_POLICY:
        return None
    keys = [key for number, key, _ in _OUTGROWN if number == subcode]
    keys += [key for _, key, words in _OUTGROWN if re.search(words, reason, re.IGNORECASE)]
    if keys or code == _OUT_OF_RESOURCES:
        return Ended("failed", said, nodes, lingers=held, key=next(iter(keys), ""))
    return Ended("walltime", said, nodes, lingers=held) if _TOO_LONG.search(reason) else None


def _held(ad: Ad, nodes: tuple[str, ...], released: int) -> Status | Release:
    code, reason = _number(ad, "HoldReasonCode"), _text(ad, "HoldReason")
    said = f"held with code {code}: {reason}"
    if code in {_BY_PERSON, *_BY_POLICY, *_OUTPUT_TRANSFER}:
        return Ended("held", said, nodes, lingers=True)
    if code in _BAD_DESCRIPTION:
        return Rejected(said, "htcondor.submit")
    if code == 13 and _number(ad, "HoldReasonSubCode") == errno.ENOENT and "reading from" in reason:
        return Rejected(said, "htcondor.submit")
    if released < RELEASES:
        return Release(said)
    said += f" (released {released} times)"
    return Rejected(said) if code in _CANNOT_START else Ended("held", said, nodes, lingers=True)


def _nodes(ad: Ad) -> tuple[str, ...]:
    host = (_text(ad, "RemoteHost") or _text(ad, "LastRemoteHost")).rpartition("@")[2]
    return (host,) if host else ()


def _text(ad: Ad, name: str) -> str:
    value = ad.get(name)
    return value.strip() if isinstance(value, str) else ""


def _number(ad: Ad, name: str) -> int:
    value = ad.get(name)
    return value if isinstance(value, int) else 0
