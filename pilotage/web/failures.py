"""The causes of a run's failures, each with its jobs and what one of them said."""

from xml.etree.ElementTree import Element

from pilotage.inspection import advice, causes
from pilotage.inspection.wording import command, count
from pilotage.ledger.pages import Query, every
from pilotage.ledger.queries.shapes import Failure, JobDetails
from pilotage.web.markup import Content, link, section, tag

_MOST_CAUSES = 20


def view(query: Query, root: str, *, links: bool) -> Element | None:
    failed = (each for each in every(query, "failures") if each["state"] == "failed")
    groups = [group for group, _ in causes.by_cause(failed)]
    if not groups:
        return None
    parts = [_cause(query, root, group, links) for group in groups[:_MOST_CAUSES]]
    if rest := groups[_MOST_CAUSES:]:
        jobs = count(sum(group["count"] for group in rest), "more job")
        parts.append(tag("p", f"{jobs} failed, in {count(len(rest), 'other way')}."))
    again = advice.rerun_command(query, root, failed=True)
    return section("Failures", *parts, tag("p", "To run them again: ", tag("code", again)))


def _cause(query: Query, root: str, group: Failure, links: bool) -> Element:
    jobs: list[JobDetails] = [query("job", id=number) for number in group["jobs"]]
    names: list[Content] = []
    for job in jobs:
        name = (job["name"] or f"job {job['id']}")[:80]
        names += [", " if names else None, link(name, job=job["id"]) if links else name]
    if group["count"] > len(jobs):
        names.append(f" and {group['count'] - len(jobs):,} more")
    said = causes.last_words(query, jobs[0]["attempts"][-1]) if jobs[0]["attempts"] else []
    logs = tag("code", command("logs", root, str(jobs[0]["id"])))
    return tag(
        "div",
        tag("h3", f"{count(group['count'], 'job')} of {group['step']}: {group['summary']}"),
        tag("p", tag("span", "Names: ", css="quiet"), *names),
        tag("pre", "\n".join(said)) if said else None,
        tag("p", "All that the first printed: ", logs, css="quiet") if said else None,
        css="cause",
        data_key=jobs[0]["id"],
    )
