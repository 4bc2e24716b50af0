"""Allocations as HTCondor jobs: one slot each, with all that a worker needs sent along."""

from pilotage.providers.htcondor.provider import HTCondorProvider

__all__ = ["HTCondorProvider"]
