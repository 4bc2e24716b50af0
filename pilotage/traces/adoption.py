"""Makes a trace from the files as they are, for a job that counts as done without having one."""

from typing import Any, Optional

from pilotage.patterns.claims import Claims
from pilotage.traces import judge, states
from pilotage.traces.outputs import list_matches
from pilotage.traces.states import EDITED, FOLDER, FOUND, MADE, Survey
from pilotage.wire.messages import Extra, Observed, nothing_observed


def adopt(
    extra: Extra, survey: Survey, ignored: Optional[Claims[None]], ran: Optional[list[Any]]
) -> tuple[Observed, Optional[str]]:
    """What an attempt would have reported, and the first output that matches nothing.

    `ran` is when the job itself ran, if it did. Only files from that time count as its own.
    """
    observed = nothing_observed()
    for pattern in extra.get("outputs", ()):
        matches = survey.finder.matches(pattern)
        if not matches:
            return observed, pattern
        shared = pattern in extra.get("shared", ())
        listing = {matches[0]: FOLDER} if shared else list_matches(survey, matches)
        for path, state in survey.completed(listing).items():
            origin = FOUND
            if ran and not shared and (state is FOLDER or ran[0] <= state[1] <= ran[1]):
                origin = EDITED if judge.is_read(extra, path) else MADE
            # A glob may also match files that were there before the job.
            if origin != FOUND or not ran or path in matches[:1] or state[1] > ran[1]:
                observed["outputs"].append([path, pattern, origin, state])
    written = {row[0] for row in observed["outputs"]}
    for pattern in judge.read_patterns(extra):
        listing = states.without(survey.listing(pattern, ignored), written)
        observed["inputs"][pattern] = survey.record(listing, whole="consumes" in extra)
    return observed, None
