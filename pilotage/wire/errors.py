"""Pickles in existing runs refer to these names here, so they stay importable."""

from pilotage.base.errors import (
    DataError,
    DependencyError,
    JobError,
    PilotageError,
    SetupError,
    SiteError,
    Tempfail,
)

__all__ = [
    "DataError",
    "DependencyError",
    "JobError",
    "PilotageError",
    "SetupError",
    "SiteError",
    "Tempfail",
]
