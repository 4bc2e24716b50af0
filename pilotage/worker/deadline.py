"""When jobs must stop. The guard and the agent both apply this rule, which does no I/O.

No job executes past the deadline, which is one lease after the last acknowledged heartbeat was
sent. A guard that was suspended could not be renewed, so for a few seconds after it wakes it only
stops the jobs, and kills them if no renewal comes.
"""

from typing import Final

REPRIEVE: Final = 10.0
"""How long after a suspension a renewal may take."""

TICK: Final = 0.5
"""Whoever watches a deadline looks at the clock at least this often."""

GAP: Final = 1.5
"""A pause this long between two looks means that the process was suspended."""

RUN: Final = "run"
FREEZE: Final = "freeze"
KILL: Final = "kill"


class Deadline:
    def __init__(self, at: float, now: float) -> None:
        self.at = at
        self.slept = 0.0  # The total length of all suspensions.
        self._looked = now
        self._reprieve = float("-inf")

    def check(self, now: float, margin: float = 0.0) -> str:
        """What must be true of the jobs now: RUN, FREEZE or KILL. A `margin` decides that early."""
        if now - self._looked > GAP:
            self.slept += now - self._looked
            self._reprieve = now + REPRIEVE
        self._looked = now
        if now < self.at - margin:
            return RUN
        return FREEZE if now < self._reprieve - margin else KILL

    def renew(self, at: float) -> None:
        """Call `check` first, so that a suspension is still counted."""
        if at > max(self.at, self._looked + GAP):
            self._reprieve = float("-inf")
        self.at = at

    def next_check(self, now: float, margin: float = 0.0) -> float:
        ahead = (at - margin for at in (self.at, self._reprieve) if at - margin > now)
        return min([now + TICK, *ahead])
