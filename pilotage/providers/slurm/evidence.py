"""When the end of an allocation proves that its processes are dead. No I/O.

An allocation leaves COMPLETING when every node has reported its processes gone, or has been given
up on. A node that was given up on runs on. When it comes back it looks like any other, and only
then is it told to kill what it still runs. So one check of a healthy node proves nothing. It must
be healthy at two checks, far enough apart for that order to have been carried out.
"""

from collections.abc import Collection
from dataclasses import dataclass

from pilotage.providers.outcomes import Ended

SETTLE = 10.0  # The order is SIGKILL, and goes out as the node registers.


@dataclass
class Evidence:
    """About one allocation that has ended."""

    candidates: tuple[str, ...]  # Its nodes that were healthy at every check so far.
    first_check: float | None = None
    dead: tuple[str, ...] = ()

    @classmethod
    def about(cls, ended: Ended) -> "Evidence":
        return cls(() if ended.reason == "node_failure" else ended.nodes)

    def is_check_due(self, now: float) -> bool:
        if self.dead or not self.candidates:
            return False
        return self.first_check is None or now - self.first_check >= SETTLE

    def record_check(self, healthy: Collection[str], now: float) -> None:
        self.candidates = tuple(node for node in self.candidates if node in healthy)
        if self.first_check is None:
            self.first_check = now
        else:
            self.dead = self.candidates
