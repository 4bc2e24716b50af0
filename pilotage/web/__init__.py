"""Shows a run in a browser: the live page, and the report as one file."""
