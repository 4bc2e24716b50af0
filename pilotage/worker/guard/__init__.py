"""The worker's first process, which kills the jobs when their lease runs out."""
