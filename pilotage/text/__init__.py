"""Reads what people write: text files, TOML, sample sheets, durations and sizes."""

from pilotage.base import units  # It is in base/, since jobs on a bare node read sizes too.
from pilotage.text.files import read
from pilotage.text.spelling import nearest
from pilotage.text.toml import parse_toml, read_toml

__all__ = ["nearest", "parse_toml", "read", "read_toml", "units"]
