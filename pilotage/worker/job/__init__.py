"""What runs inside a job process: calls, commands and their environment."""
