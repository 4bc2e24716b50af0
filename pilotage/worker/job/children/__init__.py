"""Lets a call submit jobs of its own, and wait for them. Imported when a call first does."""
