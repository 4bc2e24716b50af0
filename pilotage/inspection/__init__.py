"""Reads a run and explains it. Nothing here changes the run."""
