"""Finds the unfinished jobs of earlier scripts that declare a file which a new job declares too."""

from collections import Counter
from collections.abc import Mapping

from pilotage.ledger.records import Recorded
from pilotage.ledger.store import Ledger
from pilotage.patterns import syntax
from pilotage.patterns.claims import Claims
from pilotage.wire.messages import Submit


class Rivals:
    """For one client. The earlier jobs are read when it first declares an output."""

    def __init__(self, ledger: Ledger) -> None:
        self._claims: Claims[int] = Claims()
        self._declarers: Counter[str] = Counter()
        self._left: set[int] = set()
        for job, outputs in ledger.unfinished_writers():
            self._left.add(job)
            for pattern in outputs:
                self._declarers[pattern] += 1
                self._claims.add(syntax.tidy(pattern, "/"), job)

    def among(self, message: Submit, known: Mapping[bytes, Recorded]) -> dict[bytes, list[int]]:
        found = {}
        for key, extra in zip(message.keys, message.extras, strict=True):
            if key in known:  # The script asks for it again, so it is no leftover.
                self._left.discard(known[key].id)
            rivals = {
                job
                for pattern in ((extra or {}).get("outputs", ()) if self._left else ())
                # Jobs that shared a folder before may go on doing so.
                if not (key in known and self._declarers[pattern] > 1)
                for _, job in self._claims.overlapping(pattern)
                if job in self._left
            }
            if rivals:
                found[key] = sorted(rivals)
        return found
