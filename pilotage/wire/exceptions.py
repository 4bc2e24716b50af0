"""Pickles in existing runs refer to these names here, so they stay importable."""

from pilotage.pickling.exceptions import _exception

__all__ = ["_exception"]
