"""Finds or starts a run's dispatcher, and talks to it."""
