"""Many jobs on a real cluster, under a seeded storm of faults: `python -m tests.chaos`.

The seed fixes the jobs and the order, delays and lengths of the faults. It cannot fix their races.
"""
