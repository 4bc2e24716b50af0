"""A time axis on which long idle stretches are folded up."""

import time
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from typing import NamedTuple

_SHORTEST_FOLD = 10.0


class Fold(NamedTuple):
    left: float  # In percent, as all positions are.
    right: float
    seconds: float


class Axis:
    """Maps moments to positions. `busy` has the start and end of each stretch of work."""

    def __init__(self, busy: Iterable[tuple[float, float]], first: float, last: float) -> None:
        gaps, reached = [], first
        for start, end in [*sorted(busy), (last, last)]:
            if start > reached:
                gaps.append((reached, start))
            reached = max(reached, end)
        last = max(reached, first + 1e-3)
        working = max(last - first - sum(end - start for start, end in gaps), 1e-3)
        gaps = [gap for gap in gaps if gap[1] - gap[0] > max(_SHORTEST_FOLD, working / 4)]
        kept = max(last - first - sum(end - start for start, end in gaps), 1e-3)
        fold = min(6.0, 30 / (len(gaps) or 1))
        self._scale = (100 - fold * len(gaps)) / kept
        self._moments, self._positions, self.folds = [first], [0.0], []
        for start, end in gaps:
            left = self._positions[-1] + (start - self._moments[-1]) * self._scale
            self._moments += [start, end]
            self._positions += [left, left + fold]
            self.folds.append(Fold(left, left + fold, end - start))
        self._moments.append(last)
        self._positions.append(100.0)

    def position(self, moment: float) -> float:
        return _between(moment, self._moments, self._positions)

    def moment(self, position: float) -> float:
        return _between(position, self._positions, self._moments)

    def label(self, position: float, spacing: float) -> str:
        """The time of day there, exactly enough to tell it from a label `spacing` away."""
        moment, apart = self.moment(position), spacing / self._scale
        days = self._moments[-1] - self._moments[0] > 86400
        clock = "%H:%M" if apart >= 60 else "%H:%M:%S"
        text = time.strftime(f"%b %d {clock}" if days else clock, time.localtime(moment))
        return f"{text}.{int(moment % 1 * 100):02}" if apart < 1 else text


def _between(value: float, known: Sequence[float], wanted: Sequence[float]) -> float:
    at = min(max(bisect_right(known, value), 1), len(known) - 1)
    part = (value - known[at - 1]) / (known[at] - known[at - 1] or 1)
    return wanted[at - 1] + min(1.0, max(0.0, part)) * (wanted[at] - wanted[at - 1])
