"""The agent on a node, its guard and its job processes. Runs on Python 3.9."""
