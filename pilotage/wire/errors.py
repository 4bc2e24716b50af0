"""Pickles in existing runs refer to the exceptions by this module, so it stays importable."""

from pilotage.base.errors import *  # noqa: F403
