"""Keeps the listings of large folders for a while, since every job of a step may search one.

A listing is used again only while its folders' times stay the same. A few file systems never change
those times, so it also expires, after a multiple of what it took to read.
"""

import os
import time
from collections.abc import Callable
from typing import NamedTuple, Optional

from pilotage.patterns.names import Names

Listing = tuple[Names, dict[str, list[str]]]
"""The names in some folders, and the folders that have each."""

LARGE = 500  # Names.
_MOST_KEPT = 8
_PATIENCE = 200
# Seconds for which a folder's time may stand still, and the same where times are whole seconds.
_TICK, _COARSE_TICK = 0.05, 2.05


class _Kept(NamedTuple):
    times: list[tuple[int, int, int]]
    unchanged_since: float
    usable_until: float
    listing: Optional[Listing]


_kept: dict[tuple[str, ...], _Kept] = {}


def listing(directory: str, folders: list[str], read: Callable[[], Listing]) -> Listing:
    """What `read` gives. On NFS, open the folders first."""
    try:
        found = [os.stat(os.path.join(directory, folder)) for folder in folders]
    except OSError:
        return read()
    times = [(each.st_ino, each.st_mtime_ns, each.st_ctime_ns) for each in found]
    key, now = (directory, *folders), time.monotonic()
    old = _kept.get(key)
    if old is None or old.times != times:
        old = _Kept(times, now, 0.0, None)
    if old.listing and now < old.usable_until:
        return old.listing
    new = read()
    if len(new[1]) >= LARGE:
        # A second change within one tick of the first would leave the times as they are.
        tick = _TICK if all(each.st_ctime_ns % 10**9 for each in found) else _COARSE_TICK
        is_settled = now - old.unchanged_since > tick
        if key not in _kept and len(_kept) >= _MOST_KEPT:
            _kept.clear()
        until = now + _PATIENCE * (time.monotonic() - now)
        _kept[key] = old._replace(usable_until=until, listing=new if is_settled else None)
    return new
