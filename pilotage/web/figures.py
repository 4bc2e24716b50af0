"""What a report says in numbers: hours granted and used, and what to ask for next time."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from pilotage.ledger.queries.shapes import Allocation, Usage

_MIB = 2**20
_MEMORY_ROOM = 1.25
_TIME_ROOM = 1.5
_BEYOND_LIMIT = 2  # Nobody knows how much more a job needed than the limit that stopped it.


class Suggestion(NamedTuple):
    """Resources to ask for, spelt as in a pipeline. None means that nothing was measured."""

    cores: int | None
    memory: str | None
    time: str | None


def by_step(pages: Iterable[Usage]) -> list[Usage]:
    steps: dict[str, Usage] = {}
    for part in pages:
        total = steps.setdefault(part["step"], part)
        if total is part:
            continue
        for count in ("attempts", "done"):
            total[count] += part[count]
        for summed in ("seconds", "core_seconds", "lost_core_seconds"):
            total[summed] += part[summed]
        for whole in ("peak", "too_small", "cores", "memory"):
            total[whole] = max(total[whole], part[whole])
        for real in ("longest", "too_short", "busy", "time"):
            total[real] = max(total[real], part[real])
    return list(steps.values())


def suggest(usage: Usage) -> Suggestion:
    needed = max(usage["peak"] * _MEMORY_ROOM, usage["too_small"] * _BEYOND_LIMIT)
    longest = max(usage["longest"] * _TIME_ROOM, usage["too_short"] * _BEYOND_LIMIT)
    megabytes, minutes = math.ceil(needed / _MIB / 50) * 50, max(1, math.ceil(longest / 60))
    memory = f"{megabytes}MB" if megabytes < 2048 else f"{math.ceil(megabytes / 512) / 2:g}GB"
    return Suggestion(
        # Starting up and helper threads take a little more than the cores that a job works on.
        cores=max(1, math.ceil(usage["busy"] - 0.2)) if usage["busy"] else None,
        memory=memory if needed else None,
        time=f"{minutes}m" if usage["done"] or longest else None,
    )


def queue_wait(allocation: Allocation, now: float) -> float:
    return max(0.0, (allocation["started"] or allocation["ended"] or now) - allocation["asked"])


def seconds(value: float | None) -> str:
    if value is None:
        return ""
    if value < 0.9995:  # Any more would be rounded to "1e+03 ms".
        return f"{value * 1000:.3g} ms"
    if value < 120:
        return f"{value:.3g} s"
    return f"{value / 60:.3g} min" if value < 7200 else f"{value / 3600:,.1f} h"


def size(value: int | None) -> str:
    if not value:
        return ""
    return f"{math.ceil(value / _MIB):,} MiB" if value < 2**30 else f"{value / 2**30:,.1f} GiB"
