"""The core-hours that jobs used, and those that their allocations were billed for."""

import time
from typing import NamedTuple

from pilotage.ledger.pages import Query, every
from pilotage.ledger.queries.shapes import Allocation, Worker
from pilotage.site import decode, traits


class Span(NamedTuple):
    start: float
    end: float
    cores: float


def billed(allocations: list[Allocation], workers: list[Worker], end: float) -> list[Span]:
    """When each node was held. A node counts once, for the whole of its allocation."""
    by_name = {allocation["name"]: allocation for allocation in allocations}
    nodes: dict[tuple[str, str], Span] = {}
    for worker in workers:
        allocation = by_name.get(worker["allocation"])
        if allocation:
            since, until = allocation["started"] or worker["joined"], allocation["ended"]
        else:
            since, until = worker["joined"], worker["ended"]
        held = Span(since, max(since, until or end), worker["cores"])
        nodes[worker["allocation"] or worker["id"], worker["node"]] = held
    return list(nodes.values())


def granted(
    allocations: list[Allocation], workers: list[Worker], end: float, start: float = 0.0
) -> float:
    """The core-seconds granted since `start`."""
    spans = billed(allocations, workers, end)
    return sum(span.cores * max(0.0, span.end - max(span.start, start)) for span in spans)


class Bill:
    """Counts from its creation, so that a rerun is not charged for earlier work."""

    def __init__(self, query: Query) -> None:
        latest = query("attempts", backwards=True, limit=1)["items"]
        self._after, self._since = latest[0]["id"] if latest else 0, time.time()

    def lines(self, query: Query) -> list[str]:
        """Nothing is billed on this machine, or for workers that were added by hand."""
        paid = {each["name"] for each in query("sites") if not traits(decode(each["site"])).local}
        allocations = [each for each in every(query, "allocations") if each["site"] in paid]
        names = {allocation["name"] for allocation in allocations}
        workers = [each for each in every(query, "workers") if each["allocation"] in names]
        billed = granted(allocations, workers, time.time(), self._since)
        if not billed:
            return []
        used = sum(step["core_seconds"] for step in every(query, "usage", after=self._after))
        billed = max(billed, used)  # A job may have begun before the count did.
        return [f"Core-hours: {_hours(used)} used, {_hours(billed)} billed ({used / billed:.0%})."]


def _hours(seconds: float) -> str:
    hours = seconds / 3600
    return f"{hours:,.{0 if hours >= 100 else 2 if hours >= 0.1 else 4}f}"
