"""Add up 64 histograms of 5 MB in a tree, without ever holding them all.

    python reduce.py                            on this machine
    PILOTAGE_SITE=htcondor python reduce.py     on a pool whose nodes share no files

Each partial sum is removed once the job above it is done. Run it again, and nothing is computed.
"""

import random
from array import array

import pilotage

PARTS, BINS, EVENTS = 64, 625_000, 10_000


def histogram(part):
    """Stands for reading one file of events."""
    counts, events = array("q", bytes(8 * BINS)), random.Random(part)
    for _ in range(EVENTS):
        counts[events.randrange(BINS)] += 1
    return counts


def add(left, right):
    return array("q", map(int.__add__, left, right))


def tree(pool, low, high):
    if high - low == 1:
        return pool.submit(histogram, low)
    middle = (low + high) // 2
    return pool.submit(add, tree(pool, low, middle), tree(pool, middle, high))


with pilotage.Executor(run="runs/reduction") as pool:
    partial = pool.options(keep=False)
    total = pool.submit(add, tree(partial, 0, PARTS // 2), tree(partial, PARTS // 2, PARTS))
    print(f"{sum(total.result()):,} events")
