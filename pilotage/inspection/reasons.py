"""Says in plain lines why jobs wait and why they failed. It only reads the answers to queries."""

import re
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import islice

from pilotage.inspection import differences, ending, pipeline_steps, provenance
from pilotage.inspection.causes import by_cause, last_words
from pilotage.inspection.wording import clock, count, label, size, some, span
from pilotage.ledger.pages import Query, every
from pilotage.ledger.queries.shapes import Allocation, Attempt, Failure, JobDetails, Status

_GROUPS = 5

# What to do about the reasons that schedulers give, by a part of the reason in lower case.
_ADVICE = {
    "partitiondown": "The partition is down. Choose another in slurm.partition, or wait for it.",
    "partitioninactive": "The partition starts no jobs. Choose another in slurm.partition.",
    "reqnodenotavail": (
        "The nodes are down, drained or reserved. Ahead of maintenance, a shorter "
        "allocation.walltime may still fit."
    ),
    "drained": "The nodes are down, drained or reserved. Choose others, or wait for them.",
    "held": "It is held. Release it, or ask the site's administrators why.",
    "limit": "A limit of your account holds it back. It starts when your other work ends.",
    "assoc": "A limit of your account holds it back. It starts when your other work ends.",
    "qos": "A limit of the QOS holds it back. It starts when your other work ends.",
    "reservation": "It starts when its reservation does.",
    "match": "Check htcondor.requirements, and the cores and memory that the site file asks for.",
    "priority": "Others are ahead. A shorter allocation.walltime or fewer nodes may start sooner.",
    "resources": "The nodes are busy. A smaller allocation may start sooner.",
}
_VERDICTS = {
    "out-of-memory": "ran out of memory",
    "tempfail": "asked to be run again later",
    "node-fault": "could not run on that node",
    "suspect": "was lost with its worker, or killed for memory",
    "interrupted": "was interrupted",
    "walltime": "was cut off by the allocation's walltime",
    "incompatible": "could not be loaded by that node's Python",
    "cancelled": "was cancelled",
}


def why(query: Query, *, dispatched: bool = True) -> list[str]:
    """The state of a whole run. `dispatched` is whether a dispatcher holds it."""
    jobs = query("status")["jobs"]
    lines = waiting(query, dispatched=dispatched) + failures(query)
    if jobs["cancelled"]:
        lines.append(f"{count(jobs['cancelled'], 'job')} cancelled.")
    if not (jobs["waiting"] or jobs["running"]):
        lines.append(f"No job is waiting or running; {count(jobs['done'], 'job')} done.")
    return lines + not_started(list(pipeline_steps.unstarted(query))) + ending.mistakes(query)


def not_started(steps: list[str]) -> list[str]:
    return [f"Steps that have not started: {some(steps)}."] if steps else []


def waiting(query: Query, *, dispatched: bool = True, only_if_stalled: bool = False) -> list[str]:
    status: Status = query("status")
    jobs = status["jobs"]
    if not (jobs["waiting"] or jobs["running"]):
        return []
    if only_if_stalled and (jobs["running"] or not jobs["waiting"]):
        return []
    lines = [f"{count(jobs['waiting'], 'job')} waiting, {jobs['running']:,} running."]
    if jobs["waiting"] and (blocked := _first_blocked(query)):
        lines.append(blocked)
    return lines + _causes(query, status, dispatched)


def _first_blocked(query: Query) -> str | None:
    for job in islice(every(query, "jobs", state="waiting", limit=1, backwards=True), 1):
        details: JobDetails = query("job", id=job["id"])
        if details["waits_on"]:
            return f"The last of them, {label(job)}, waits for {_dependencies(details)}."
    return None


def _causes(query: Query, status: Status, dispatched: bool, job: int | None = None) -> list[str]:
    lines: list[str] = query("waits", job=job) if dispatched else []
    # Notices are never withdrawn. One from before the latest allocation may no longer hold.
    latest = query("allocations", backwards=True, limit=1)["items"]
    asked = latest[0]["asked"] if latest else 0.0
    notices = [] if dispatched else query("notices", backwards=True, limit=3)["items"]
    halt = next((n["text"] for n in notices if n["kind"] == "halt" and n["time"] >= asked), "")
    for site in query("sites"):
        if site["active"] and site["trouble"] and site["trouble"] not in halt:
            lines.append(f'Site "{site["name"]}": {site["trouble"]}')
            if dispatched and site["next_try"]:
                lines.append(f"  The next try is in {span(site['next_try'] - time.time())}.")
    workers = list(every(query, "workers", live=True))
    lines += _allocations(status["allocations"], {worker["allocation"] for worker in workers})
    lines += _sizes(status["allocations"])
    if silent := sorted({worker["node"] for worker in workers if worker["state"] == "silent"}):
        lines.append(
            f"No word from {some(silent)}. Jobs there run again only once they are surely "
            "dead: at the latest a little after worker.lease has passed."
        )
    lines += _latest(query, "benched")
    if status["jobs"]["waiting"]:
        for text, moment in _latest(query, "stranded").items():
            if moment >= asked:
                lines.append(text)
            elif not (dispatched and status["jobs"]["running"]):
                lines.append(f"Earlier, at {clock(moment)}: {text}")
    if not dispatched:
        lines += [halt] if halt else []
        lines.append("The run has no dispatcher, so no job will start until it is resubmitted.")
    elif status["jobs"]["waiting"] and (pausing := _pausing(query)):
        lines.append(pausing)
    return lines


def _sizes(allocations: list[Allocation]) -> list[str]:
    """What was asked of sites with ranges, and why."""
    groups: dict[str, list[str]] = {}
    for each in allocations:
        if each["state"] != "closing" and (asked := each["size"]).get("why"):
            parts = [
                asked["least_nodes"] and f"{asked['least_nodes']} to {asked['nodes']} nodes",
                not asked["least_nodes"]
                and (asked["nodes"] or 1) > 1
                and f"{asked['nodes']} nodes",
                asked["cores"] and count(asked["cores"], "core"),
                asked["memory"] and size(asked["memory"]),
                asked["gpus"] and count(asked["gpus"], "GPU"),
                asked["walltime"] and span(asked["walltime"]),
                asked["least_walltime"] and f"or as little as {span(asked['least_walltime'])}",
            ]
            text = f"{', '.join(str(part) for part in parts if part)}: {asked['why']}."
            groups.setdefault(text, []).append(each["id"] or each["name"])
    return [
        f"Allocation{'s' * (len(ids) > 1)} {some(ids)} asked for {text}"
        for text, ids in list(groups.items())[:_GROUPS]
    ]


def _latest(query: Query, kind: str) -> dict[str, float]:
    """The last few notices of a kind, each with the last time that it was given."""
    notices = query("notices", kind=kind, backwards=True, limit=3)["items"]
    return {notice["text"]: notice["time"] for notice in reversed(notices)}


def _pausing(query: Query) -> str | None:
    for job in islice(every(query, "jobs", state="waiting", limit=_GROUPS), _GROUPS):
        attempts = query("job", id=job["id"])["attempts"]
        if attempts and (last := attempts[-1])["verdict"] == "tempfail":
            own = last["exit"] == 75 or last["cause"] == "exception"
            what = (
                "exited 75, which asks for another try" if own else f"must wait: {last['summary']}"
            )
            return (
                f"J{label(job)[1:]} {what}. It runs again after a pause of up to a minute, and "
                "fails after ten such tries."
            )
    return None


def _allocations(allocations: list[Allocation], with_workers: set[str]) -> list[str]:
    groups: dict[tuple[str, str, str], list[Allocation]] = {}
    for each in allocations:
        if each["state"] != "closing" and each["name"] not in with_workers:
            groups.setdefault((each["site"], each["state"], each["said"]), []).append(each)
    lines = []
    for (site, state, said), group in list(groups.items())[:_GROUPS]:
        ids = some([each["id"] or each["name"] for each in group])
        subject = f'Allocation{"s" if len(group) > 1 else ""} {ids} on "{site}"'
        quote = f' The scheduler says: "{said}".' if said else ""
        since = span(time.time() - min(each["started"] or each["asked"] for each in group))
        if state == "asked":
            lines.append(f"{subject}: asked for {since} ago, with no answer yet.{quote}")
        elif state == "running":
            lines.append(
                f"{subject}: running for {since}, but no worker has connected.{quote} If that "
                f"lasts, read allocations/{group[0]['number']}/*.log in the run's directory."
            )
        else:
            starts = sorted(each["expected"] for each in group if each["expected"])
            start = f" Expected to start at about {starts[0]}." if starts else ""
            lines.append(f"{subject}: queued for {since}.{quote}{start}")
            lines += [f"  {text}" for part, text in _ADVICE.items() if part in said.lower()][:1]
    return lines


def failures(query: Query, among: Mapping[str, Sequence[int]] | None = None) -> list[str]:
    """Failed jobs by cause. `among` limits them to some jobs, listed by their summary."""
    failed: list[Failure] = []
    skipped: Counter[str] = Counter()
    wanted = {job for jobs in (among or {}).values() for job in jobs}
    for found in every(query, "failures"):
        if found["state"] != "failed":
            skipped[found["step"]] += found["count"]
        elif among is None or wanted.intersection(found["jobs"]):
            failed.append(found)
    ranked = by_cause(failed)
    lines = []
    exited_on = set()
    for group, varied in ranked[:_GROUPS]:
        example: JobDetails = query("job", id=group["jobs"][0])
        if example["cause"] == "exit":
            exited_on.add(example["worker"])
        how = "failed like this" if varied else "failed"
        lines.append(f"{count(group['count'], 'job')} of {group['step']} {how}: {group['summary']}")
        lines.append(f"  {'For example' if group['count'] > 1 else 'It is'} {label(example)}.")
        lines += _tail(query, example["attempts"][-1]) if example["attempts"] else []
    if unshared := _unshared(query, exited_on):
        lines.append(
            f"The run's files are not shared with {some(unshared)}, so a command there finds "
            "only its declared `inputs`."
        )
    if rest := ranked[_GROUPS:]:
        jobs = count(sum(group["count"] for group, _ in rest), "more job")
        lines.append(f"{jobs} failed, in {count(len(rest), 'other way')}.")
    if skipped:
        lines.append(
            f"{count(skipped.total(), 'job')} of {some(list(skipped))} never ran, "
            "since a job before them failed or was cancelled."
        )
    return lines


def _unshared(query: Query, ids: set[str | None]) -> list[str]:
    workers = every(query, "workers") if ids else ()
    return sorted({each["node"] for each in workers if each["id"] in ids and not each["shared"]})


def gist(lines: Sequence[str]) -> str:
    """The lines without their counts and times, to tell whether an explanation is new."""
    return re.sub(r"\d[\d,.]*( (s|min|h)\b)?", "", "\n".join(lines))


def job_details(query: Query, number: int, *, dispatched: bool = True) -> list[str]:
    job: JobDetails = query("job", id=number)
    verb = "has" if job["state"] == "failed" else "is"
    lines = [f"J{label(job)[1:]} {verb} {job['state']}."]
    if job["state"] == "dropped":
        lines = [f"J{label(job)[1:]} is one that the pipeline or the script no longer has."]
    lines += [f"  $ {line}" for line in (job["command"] or "").strip().splitlines()[:10]]
    if job["command"] is None:
        lines += differences.from_nearest(query, number, job["step"])
    lines += provenance.facts(job)
    told = None
    for attempt in job["attempts"]:
        if attempt["why"] and attempt["worker"] and attempt["why"] != told:
            lines.append(f"It ran again because {attempt['why']}.")
        told = attempt["why"] if attempt["verdict"] != "done" else None
        verdict = _VERDICTS.get(attempt["verdict"], attempt["verdict"])
        verdict = "succeeded" if verdict == "done" else verdict
        reason = f": {attempt['summary']}" if attempt["summary"] else "."
        if attempt["worker"] is None and attempt["verdict"] == "done":
            lines.append(f"At {clock(attempt['start'])} what it had left was taken as done.")
            continue
        if attempt["worker"] is None:
            lines.append(f"At {clock(attempt['start'])} the job {verdict}{reason}")
            continue
        lines.append(
            f"Attempt {attempt['attempt']}, on {attempt['node']} at {clock(attempt['start'])}, "
            f"{verdict} after {span(attempt['duration'])}{reason}"
        )
        lines += _tail(query, attempt) if attempt["verdict"] != "done" else []
    if job["state"] == "running":
        since = span(time.time() - job["changed"])
        lines += [f"It runs again because {job['why']}."] if job["why"] else []
        lines.append(f"Attempt {job['attempt']} has run on {job['node']} for {since}.")
    elif job["state"] == "waiting" and job["waits_on"]:
        lines.append(f"It waits for {_dependencies(job)}.")
    elif job["state"] == "waiting":
        lines += [f"It has to run again because {job['why']}."] if job["why"] else []
        lines += _causes(query, query("status"), dispatched, number)
    return lines


def _dependencies(job: JobDetails) -> str:
    first, others = job["waits_on"][0], job["waits_on_count"] - 1
    return f"{label(first)}, which is {first['state']}" + (
        f", and {others:,} more" if others else ""
    )


def _tail(query: Query, attempt: Attempt) -> list[str]:
    return [f"  | {line}" for line in last_words(query, attempt)]
