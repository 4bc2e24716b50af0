"""Allocations from SLURM."""

from pilotage.providers.slurm.provider import SlurmProvider

__all__ = ["SlurmProvider"]
