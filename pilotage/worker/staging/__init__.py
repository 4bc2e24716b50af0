"""Moves files to and from a node that shares none with the submitting host."""
