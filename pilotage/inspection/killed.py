"""Tells which files may come from attempts that were killed before they could report them."""

import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pilotage.ledger.pages import Query
from pilotage.ledger.traces import Killed
from pilotage.patterns import syntax
from pilotage.patterns.claims import Claims
from pilotage.patterns.finder import Finder
from pilotage.traces import judge
from pilotage.traces.outputs import is_since


class Suspect(NamedTuple):
    path: str
    step: str
    is_sure: bool  # Otherwise a person may have put it there after the attempt was killed.
    job: int
    time: int  # The file's.


def suspects(attempts: list[Killed], paths: Iterable[str], finder: Finder) -> Iterator[Suspect]:
    """Those of the paths, and of the files in them, that were written during such an attempt."""
    claims: Claims[Killed] = Claims()
    for attempt in attempts:
        for pattern in attempt.outputs:
            claims.add(pattern, attempt)
    for top in paths if attempts else ():
        if not (near := list(claims.overlapping(syntax.escape(top)))):
            continue
        inner = [path for path, _ in finder.walk(top, follow=False)] or [top]
        found = [each for path in inner if (each := _suspect(path, near, finder))]
        # A folder counts only if all that is in it does.
        is_whole = len(found) == len(inner)
        yield from (e for e in found if is_whole or not os.path.isdir(finder.absolute(e.path)))


def left_by(attempts: list[Killed], finder: Finder, query: Query) -> set[str]:
    """What these attempts may have left in their `outputs`, less what is plainly a neighbour's."""
    patterns = {pattern for each in attempts for pattern in each.outputs}
    tops = [path.rstrip("/") for each in patterns for path in finder.matches(each)]
    files = [[each.path, each.time, each.job] for each in suspects(attempts, tops, finder)]
    return set(query("unclaimed", files=files)) if files else set()


def _suspect(path: str, claims: list[tuple[str, Killed]], finder: Finder) -> Suspect | None:
    if not finder.status(path):
        return None
    status, doubt = os.lstat(finder.absolute(path)), None
    for pattern, attempt in claims:
        is_covered = syntax.covers(pattern.rstrip("/").split("/"), path.split("/"))
        if not is_covered or judge.is_read(attempt.extra, path):
            continue
        # As for a clean start, a file that the job names is surely its own.
        is_named = path == syntax.literal(pattern)
        for start, end, is_end_known in attempt.windows:
            time, last = status.st_mtime_ns, end if is_end_known else attempt.noticed
            if is_since(time, start) and time <= last:
                if is_end_known or is_named:
                    return Suspect(path, attempt.step, True, attempt.job, time)
                doubt = Suspect(path, attempt.step, False, attempt.job, time)
    return doubt
