"""Pipeline files and command lists: reading them, and turning their steps into jobs."""
