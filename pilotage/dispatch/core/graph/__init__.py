"""Jobs and their dependencies: how they come in, wait and end."""
