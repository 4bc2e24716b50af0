"""Two map-reduce streams share a pool. The urgent one comes last and finishes first.

python streams.py                         on this machine
PILOTAGE_SITE=slurm python streams.py     on a cluster
"""

import math
import time

import pilotage


def count_primes(hundred):
    time.sleep(0.02)  # Stands for real work.
    numbers = range(max(2, 100 * hundred), 100 * (hundred + 1))
    return sum(all(n % d for d in range(2, math.isqrt(n) + 1)) for n in numbers)


def stream(pool, hundreds):
    maps = [pool.submit(count_primes, hundred) for hundred in range(hundreds)]
    return maps, pool.submit(sum, maps)  # The reduce gets the results of these futures.


with pilotage.Executor(max_workers=4) as pool:
    bulk_maps, bulk = stream(pool, 1000)
    _, urgent = stream(pool.options(priority=10), 10)

    print(f"urgent: {urgent.result()} primes below 1,000")
    print(f"{sum(not job.done() for job in bulk_maps)} maps of the bulk stream are still to come")
    print(f"bulk: {bulk.result()} primes below 100,000")
