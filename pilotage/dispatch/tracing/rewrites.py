"""Notices when a job is made again for one later job, while another is changing its files.

Neither attempt can then be trusted about those files, and the planner's next pass repeats both.
"""

from collections.abc import Iterable
from typing import Final

from pilotage.patterns import syntax
from pilotage.patterns.claims import claims_of
from pilotage.traces.states import FOLDER
from pilotage.traces.trace import Trace

_MIXED: Final = [0, 0, 0, "mixed"]  # A state that no file has.


class Rewrites:
    """Holds only attempts that have not ended."""

    def __init__(self) -> None:
        self._makers: dict[int, list[str]] = {}  # With their outputs that later jobs change.
        self._heirs: dict[int, list[str]] = {}  # With the outputs that they take over.
        self._mixed: dict[int, list[str]] = {}  # For both kinds: the outputs that two have written.

    def begin(self, job: int, remakes: list[str], inherits: list[str]) -> None:
        self._mixed.pop(job, None)  # From a lease that came back unstarted.
        if inherits:
            self._heirs[job] = inherits
            self._compare(self._makers, [job])
        if remakes:
            self._makers[job] = remakes
            self._compare([job], self._heirs)

    def _compare(self, makers: Iterable[int], heirs: Iterable[int]) -> None:
        for maker, heir in ((maker, heir) for maker in makers for heir in heirs if maker != heir):
            wide = [pattern.split("/") for pattern in self._makers[maker]]
            for output in self._heirs[heir]:
                if any(syntax.covers(pattern, output.split("/")) for pattern in wide):
                    self._mixed.setdefault(maker, []).append(output)
                    self._mixed.setdefault(heir, []).append(output)

    def end(self, job: int, trace: Trace | None) -> Trace | None:
        """The trace that may be stored for the attempt, if any."""
        is_maker, mixed = self._makers.pop(job, None), self._mixed.pop(job, None)
        self._heirs.pop(job, None)
        if not (trace and mixed):
            return trace
        claims = claims_of(mixed)
        for path, state in trace["outputs"].items():
            if state != FOLDER and claims.covers(path):
                trace["outputs"][path] = _MIXED
        return trace if is_maker else None
