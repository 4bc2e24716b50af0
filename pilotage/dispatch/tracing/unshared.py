"""Does for a node that shares no files what a job's process does on one that does."""

from typing import Any

from pilotage.patterns import sandbox
from pilotage.traces.attempt import Attempt
from pilotage.wire import messages as m


def begin(attempt: Attempt) -> m.Observed | str:
    """Clear the old outputs and note the inputs, before they are sent. A text says what failed."""
    try:
        attempt.begin(local=False, watch=False)
    except OSError as error:
        return f"an old output cannot be set aside: {error}"
    return attempt.observed


def expect(attempt: Attempt, rows: Any, staged: m.Observed) -> None:
    """`rows` is the worker's word, which `Drafts.prepare` has checked."""
    attempt.expect(["/".join(sandbox.parts(row[0])) for row in rows], staged)


def finish(attempt: Attempt, result: m.Results) -> m.Results:
    """The result, with what the installed files are."""
    attempt.end()
    detail = result.details[0] or m.Detail()
    verdict, detail = attempt.conclude(detail)
    return result._replace(verdicts=[verdict], details=[detail])
