"""Checks the three promises of reuse from outside, on random histories of runs and edits.

`python -m tests.oracle --help` runs it, and replays and shortens the history of a seed.
"""
