"""Pickles in existing runs refer to these names here, so they stay importable."""

from pilotage.pickling.values import _need, _shared, call_each

__all__ = ["_need", "_shared", "call_each"]
