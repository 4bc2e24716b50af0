"""Adaptive integration: a job that finds its interval too rough splits it between two new jobs.

python integrate.py                         on this machine
PILOTAGE_SITE=slurm python integrate.py     on a cluster
"""

import math

import pilotage


def curve(x):
    return math.sqrt(x) * math.sin(1 / (x + 0.01))


def simpson(low, high, strips):
    width = (high - low) / strips
    weights = [1, *[4, 2] * (strips // 2 - 1), 4, 1]
    return width / 3 * sum(weight * curve(low + n * width) for n, weight in enumerate(weights))


def integrate(low, high):
    fine = simpson(low, high, 200)
    if abs(fine - simpson(low, high, 100)) < 1e-10:
        return fine
    here, middle = pilotage.context(), (low + high) / 2
    halves = [here.submit(integrate, low, middle), here.submit(integrate, middle, high)]
    return here.submit(math.fsum, halves)  # This job's result is that of the future.


with pilotage.Executor(run="runs/integrate") as pool:
    print(f"{pool.submit(integrate, 0.0, 1.0).result():.7f}")
