"""Queues the jobs that can run, and chooses a worker for each."""
