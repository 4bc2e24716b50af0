"""Allocations as HTCondor jobs: one slot each, with all that a worker needs sent along."""

from pilotage.providers.htcondor.description import complete
from pilotage.providers.htcondor.provider import HTCondorProvider, traits

__all__ = ["HTCondorProvider", "complete", "traits"]
