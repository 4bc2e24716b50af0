"""Tells a call's own memory from what earlier calls left in its process."""

import os
import resource

from pilotage.base import proc, system


def touched(faults: int) -> int:
    """A bound on a process's own memory, for the kernel's peak, which includes mapped files.

    Each page of its own takes a fault, while a file's pages come many at a time.
    """
    return faults * proc.PAGE


class Meter:
    def __init__(self, inherited: memoryview) -> None:
        """`inherited` is a cell from which the agent reads what earlier calls have left."""
        self._inherited = inherited
        self._base = self._high = self._faults = 0

    def begin(self) -> None:
        """Call this before the first call. What is in memory by then counts for every job."""
        self._base = proc.memory(os.getpid()).own
        self._faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt

    def between_calls(self) -> int:
        """Note what is left now. Return the last call's peak if it set a record, or else 0."""
        usage, now = resource.getrusage(resource.RUSAGE_SELF), proc.memory(os.getpid())
        high, peak = usage.ru_maxrss * system.RUSAGE_UNIT, 0
        if high > self._high:
            bound = self._base + touched(usage.ru_minflt - self._faults)
            peak = max(0, min(high - now.cache - self._inherited[0], bound))
        self._high, self._faults = high, usage.ru_minflt
        self._inherited[0] = max(0, now.own - self._base)
        return peak
