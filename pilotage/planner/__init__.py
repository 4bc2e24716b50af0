"""Feeds a pipeline's jobs to the dispatcher as they become ready."""
