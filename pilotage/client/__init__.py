"""What scripts and commands use to talk to a run."""
