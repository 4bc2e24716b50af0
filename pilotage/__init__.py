"""Run Python functions and shell pipelines on SLURM and HTCondor."""

__version__ = "0.1.0"
