"""Which GPUs of a node a job gets. The dispatcher counts on the choice that the worker makes."""

from typing import Optional

WHOLE = 1000  # Shares are counted in thousandths, so that they add up exactly.


def share_of(amount: float) -> int:
    """What a job that asks for this many GPUs takes of each."""
    return round(min(amount, 1) * WHOLE)


def choose(free: list[int], amount: float) -> Optional[tuple[int, ...]]:
    """The indices of its GPUs, or None for no room. A share goes to the fullest that has room."""
    count = min(max(1, int(amount)), len(free))
    roomy = sorted((left, index) for index, left in enumerate(free) if left >= share_of(amount))
    return tuple(index for _, index in roomy[:count]) if len(roomy) >= count else None
