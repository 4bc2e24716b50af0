"""Blocking work, kept off the dispatcher's loop: scheduler calls and file transfers."""
