"""Allocations from SLURM."""

from pilotage.providers.slurm.provider import SlurmProvider
from pilotage.providers.slurm.settings import complete, traits

__all__ = ["SlurmProvider", "complete", "traits"]
