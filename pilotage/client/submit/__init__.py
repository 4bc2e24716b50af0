"""Turns a call or a command into a job that a dispatcher can take."""
