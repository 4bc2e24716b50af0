"""Groups failed jobs by their cause, and finds what each said last."""

import re
from base64 import b64decode
from collections.abc import Iterable

from pilotage.base.errors import DataError
from pilotage.ledger.pages import Query
from pilotage.ledger.queries.shapes import Attempt, Failure

_EXAMPLES = 5
_TAIL_LINES = 5
# What differs between failures of one cause: quoted text, paths, and words with digits.
_VARYING_PARTS = re.compile(r"""(?<!\w)'[^']*'|"[^"]*"|(?<!\S)\S*[\d/]\S*""")


def by_cause(found: Iterable[Failure]) -> list[tuple[Failure, bool]]:
    """Groups of one step and cause, largest first, each with whether its messages differ."""
    groups: dict[tuple[str, str], tuple[Failure, bool]] = {}
    for each in found:
        key = each["step"], _cause_key(each)
        group, varied = groups.get(key, (each, False))
        if group is not each:
            group["count"] += each["count"]
            group["jobs"] = (group["jobs"] + each["jobs"])[:_EXAMPLES]
        groups[key] = (
            group,
            varied or (group["summary"], group["message"]) != (each["summary"], each["message"]),
        )
    return sorted(groups.values(), key=lambda pair: -pair[0]["count"])


def _cause_key(failure: Failure) -> str:
    summary = failure["summary"]
    # An exit status or a signal's number is itself the cause.
    exact = failure["cause"] in ("exit", "signal")
    return summary * exact + _VARYING_PARTS.sub("_", failure["message"] if exact else summary)


def last_words(query: Query, attempt: Attempt) -> list[str]:
    """The end of an attempt's traceback, or else of its stderr, or else of its stdout."""
    text = attempt["traceback"] or ""
    for stream in (2, 1):
        if not text.strip():
            text = printed(query, attempt["job"], attempt["attempt"], stream, 4000)[0]
    return [line[-300:] for line in text.splitlines() if line.strip()][-_TAIL_LINES:]


def printed(query: Query, job: int, attempt: int, stream: int, most: int) -> tuple[str, bool]:
    """The end of a stream as a terminal would leave it, and whether there is more before that."""
    try:
        part = query("output", job=job, attempt=attempt, stream=stream, offset=-most)
    except DataError as error:
        return str(error), False
    lines = b64decode(part["data"]).decode(errors="replace").split("\n")
    # A progress bar returns to the start of its line, and draws it again.
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines), part["size"] > most
