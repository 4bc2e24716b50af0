"""Fit a damped wave to observations by trying 22,400 pairs of parameters.

    python sweep.py                         on this machine
    PILOTAGE_SITE=slurm python sweep.py     on a cluster

Kill it at any moment and run it again: it carries on where it was.
"""

import itertools
import math
import os

import pilotage

FREQUENCIES = [n / 40 for n in range(1, 161)]
DAMPINGS = [n / 200 for n in range(140)]


def wave(time, frequency, damping):
    return math.exp(-damping * time) * math.cos(frequency * time)


def load():
    """Stands for reading a large file. It runs once in each job process."""
    print(f"process {os.getpid()} loads the observations")
    return [(n / 20, wave(n / 20, frequency=2.5, damping=0.3)) for n in range(400)]


def misfit(point):
    observations = pilotage.context().setup
    return sum((value - wave(time, *point)) ** 2 for time, value in observations)


points = list(itertools.product(FREQUENCIES, DAMPINGS))
misfits = []
with pilotage.Executor(run="runs/sweep", setup=load) as pool:
    for result in pool.map(misfit, points):
        misfits.append(result)
        if len(misfits) % 2800 == 0:
            print(f"{len(misfits):,} of {len(points):,}", flush=True)

_, (frequency, damping) = min(zip(misfits, points, strict=True))
print(f"best fit: frequency {frequency}, damping {damping}")
