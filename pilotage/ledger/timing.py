"""The hold's rules about time. Each side reads only its own clock, and passes the time in.

A holder stops half a period after the start of its last good renewal. A challenger waits a whole
period from the end of the read that showed that renewal. The other half absorbs clock drift.
"""

import time
from typing import Literal

from pilotage.rundir.holder import Holder


def now() -> float:
    """A clock that also runs while the machine is suspended, which `time.monotonic` does not."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


def renewal_interval(period: float) -> float:
    """At most a second, since a loser waits for one renewal to learn that it lost."""
    return min(1.0, period / 10)


class HoldTimer:
    """How long a holder may act. Once it has lapsed, nothing revives it."""

    def __init__(self, period: float, began: float) -> None:
        self._limit = period / 2
        self._until = began + self._limit
        self._over = False

    def held(self, now: float) -> bool:
        if now >= self._until:
            self._over = True
        return not self._over

    def renewed(self, began: float, ended: float) -> None:
        if self.held(ended):
            self._until = began + self._limit

    def end(self) -> None:
        self._over = True


class HolderWatch:
    """Tells a process that wants the hold whether the holder, first seen at `since`, renews it."""

    def __init__(self, first: Holder, since: float) -> None:
        self._first = first
        self._since = since

    def judge(self, seen: Holder, began: float) -> Literal["alive", "lapsed", "unsure"]:
        """`began` is when the read that returned `seen` began."""
        if (seen.epoch, seen.counter) != (self._first.epoch, self._first.counter):
            return "alive"
        return "lapsed" if began - self._since >= seen.period else "unsure"
