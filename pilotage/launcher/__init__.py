"""What starts a worker on each node of an allocation."""
