"""File patterns: what they match, and which job declares a path."""
