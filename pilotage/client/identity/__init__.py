"""Computes the keys by which a run recognises a job that it has seen before."""
