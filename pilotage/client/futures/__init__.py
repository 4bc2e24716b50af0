"""Follows an executor's jobs until they end, and closes its run."""
