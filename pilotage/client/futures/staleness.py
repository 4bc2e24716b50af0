"""At a script's end, looks for what its calls have taken in that a fresh run would not have.

Only then is it known which calls the script no longer makes. Their files are never moved, since
the script has used its results by then, and may have meant to take them in.
"""

import contextlib
from typing import Any, NamedTuple

from pilotage.client.futures.skipping import may_skip
from pilotage.inspection import killed
from pilotage.inspection.wording import some
from pilotage.ledger.pages import Query
from pilotage.ledger.queries.scripts import Leftovers, Times
from pilotage.ledger.view import View
from pilotage.patterns import syntax
from pilotage.patterns.claims import Claims, claims_of
from pilotage.rundir.layout import Layout
from pilotage.traces.states import FOLDER, Survey

_TAKEN = "and the `inputs` of another call take that in"
_SHARED = (
    "perhaps left over from a removed or changed call, in an output that several calls declare"
)
_FIX = "Remove what should go, `touch` what should stay, and run the script again."


class Findings(NamedTuple):
    refusals: list[str]
    warnings: list[str]


def find(layout: Layout, script: str, argv: list[str], asked: set[int], directory: str) -> Findings:
    """`directory` is where the jobs work. It is empty if none declares inputs."""
    with contextlib.closing(View(layout)) as view:

        def query(name: str, /, **arguments: Any) -> Any:
            return view.query(name, arguments)

        def look(skips: bool) -> Findings:
            found = query("leftovers", asked=asked, argv=argv, may_skip=skips)
            return _judge(found, Survey(directory, layout.root), query)

        findings = look(False) if directory else Findings([], [])
        if findings.refusals and may_skip(script):
            findings = look(True)
        if not findings.refusals and (paths := query("read_too_early", asked=asked)):
            findings.refusals.append(
                f"{some(paths)}: left by an earlier start of this script, and taken in by a call "
                f"that comes before the one that writes it. {_FIX}"
            )
        for reader, job in query("outdated_readers", asked=asked)[:1]:
            findings.refusals.append(
                f"Job {job} was run again for its freed result, and gave another one than job "
                f"{reader} had taken. Run the script again, and that job is repeated."
            )
        return findings


def _judge(found: Leftovers, survey: Survey, query: Query) -> Findings:
    read, written = claims_of(found["inputs"]), claims_of(found["outputs"])
    # A pattern that holds nothing of this start's is there to read earlier work.
    mixed = claims_of(p for p in set(found["inputs"]) - {"."} if any(written.overlapping(p)))

    def is_matched(path: str, patterns: Claims[None]) -> bool:
        named = syntax.escape(path)
        is_wide = any(other != named for other, _ in patterns.overlapping(named))
        return is_wide and not written.is_declared(named)

    def untouched(times: Times) -> set[str]:
        states = {path: survey.output_state(path) for path in times}
        return {p for p, now in states.items() if now and now is not FOLDER and now[1] == times[p]}

    attempts = [each._replace(outputs=each.outputs + each.shared) for each in found["killed"]]
    torn = killed.left_by(attempts, survey.finder, query)
    earlier = {*found["removed"], *found["foreign"], *torn}
    left = {p for p in earlier if is_matched(p, read) and survey.state(p) not in (None, FOLDER)}
    sure = {p for p in left & (untouched(found["removed"]) | torn) if is_matched(p, mixed)}
    unsure = left - sure
    causes = {
        "written by calls that this script no longer makes": sure,
        _SHARED: [path for path in untouched(found["shared"]) if is_matched(path, mixed)],
        "perhaps half written by a job that was killed": list(
            filter(read.covers, untouched(found["doubtful"]))
        ),
    }
    refusals = [
        f"{some(sorted(paths))}: {cause}, {_TAKEN}. {_FIX}"
        for cause, paths in causes.items()
        if paths
    ]
    unclear = [path for path in untouched(found["unclear"]) if is_matched(path, read)]
    warnings = [
        f"{some(sorted(paths))}: {cause}, {_TAKEN}. Unless it should be used, remove it and run "
        "the script again."
        for cause, paths in (
            ("written by calls that are no longer made", unsure),
            (_SHARED, unclear),
        )
        if paths
    ]
    return Findings(refusals, warnings)
