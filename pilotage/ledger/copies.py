"""Which copy of the ledger is the true one, and how a successor gets its own.

An epoch is sealed by a file that names the epoch in whose folder its ledger lies: its home. Nothing
is committed before the seal, so the newest seal always leads to every commit that was acted on.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from pilotage.base.errors import DataError
from pilotage.base.syncing import sync
from pilotage.ledger import files
from pilotage.ledger.errors import damaged
from pilotage.rundir import holder
from pilotage.rundir.layout import Layout

WAL = "-wal"
_BLOCK = 2**20
_FIRST_PAGE = 4096  # All that SQLite writes to a new database before its first checkpoint.


class Seal(NamedTuple):
    epoch: int
    home: int


def path(layout: Layout, home: int) -> str:
    return os.path.join(holder.folder(layout, home), "ledger.sqlite")


def _seal_path(layout: Layout, epoch: int) -> str:
    return os.path.join(holder.folder(layout, epoch), "sealed")


def newest_seal(layout: Layout) -> Seal | None:
    """None for a run that never had a ledger. Raises DataError for one that has lost it."""
    seal = _read_seal(layout)
    if (seal and not _is_blank(path(layout, seal.home))) or not _had_ledger(layout):
        return seal
    # Look again, since a first dispatcher may have come meanwhile. Listing defeats NFS's cache.
    for epoch in holder.epochs(layout):
        os.listdir(holder.folder(layout, epoch))
    if (seal := _read_seal(layout)) is None:
        raise damaged(layout.hold, "has lost the ledger, or the file `sealed` beside it")
    if _is_blank(path(layout, seal.home)):
        raise damaged(path(layout, seal.home), f"was emptied, or has lost its {WAL} file")
    return seal


def _had_ledger(layout: Layout) -> bool:
    """An allocation's folder is made only after a commit."""
    with suppress(FileNotFoundError):
        return any(name.isdecimal() for name in os.listdir(layout.allocations))
    return False


def _is_blank(ledger: str) -> bool:
    """Whether it has no tables. The WAL is read first, since a checkpoint empties it last."""
    wal, size = _size(ledger + WAL), _size(ledger)
    return size == 0 or (size is not None and size <= _FIRST_PAGE and not wal)


def _size(name: str) -> int | None:
    with suppress(FileNotFoundError), open(name, "rb", buffering=0) as file:
        return os.fstat(file.fileno()).st_size
    return None


def _read_seal(layout: Layout) -> Seal | None:
    for epoch in holder.epochs(layout):
        try:
            with open(_seal_path(layout, epoch), "rb") as file:
                return Seal(epoch, int(file.read()))
        except FileNotFoundError:
            continue
        except ValueError as error:
            raise DataError(
                f"{_seal_path(layout, epoch)} is damaged. It should hold the number of the "
                "newest folder beside it that has a ledger.sqlite."
            ) from error
    return None


def missing(ledger: str) -> DataError:
    return damaged(ledger, "is missing")


def inherit(layout: Layout, epoch: int, check_hold: Callable[[], None]) -> int:
    """Seal this epoch, and return the home of a ledger that no other process can write to."""
    seal = newest_seal(layout)
    check_hold()
    home = epoch
    if seal is None:
        files.write_new(path(layout, home), b"")
    elif not os.path.exists(path(layout, seal.home)):
        check_hold()
        raise missing(path(layout, seal.home))
    elif _has_lost_wal(layout, seal):
        check_hold()
        raise missing(path(layout, seal.home) + WAL)
    elif all(_ended(layout, earlier) for earlier in range(seal.epoch, epoch)):
        # Earlier epochs need no check: the sealed one made sure of them, perhaps on another host.
        home = seal.home
        _sync(path(layout, home))  # A killed holder's last commit may be written but not synced.
    else:
        # First, since copies that were abandoned midway may be what fills the disk.
        _discard(layout, range(seal.epoch + 1, epoch), only_ended=True)
        _copy_until_still(path(layout, seal.home), path(layout, home), check_hold)
    sync(holder.folder(layout, epoch))
    check_hold()
    files.replace(_seal_path(layout, epoch), b"%d\n" % home)
    # Still held after the seal, so every successor will see it and need no older copy.
    check_hold()
    if seal is None or home != seal.home:
        _discard(layout, range(1, epoch), only_ended=False)
    else:
        _discard(layout, range(seal.epoch + 1, epoch), only_ended=False)
    return home


def _has_lost_wal(layout: Layout, seal: Seal) -> bool:
    """Without it the ledger forgets attempts, and would take their outputs for a person's edits."""

    def is_writing() -> bool:
        record = holder.read_epoch(layout, seal.epoch)
        return record is not None and record.writing

    name = os.path.basename(path(layout, seal.home)) + WAL
    # A frozen holder may wake and close the ledger meanwhile, so it is asked about twice.
    return (
        is_writing() and name not in os.listdir(holder.folder(layout, seal.home)) and is_writing()
    )


def _ended(layout: Layout, epoch: int) -> bool:
    record = holder.read_epoch(layout, epoch)
    return record is not None and record.ended


def _discard(layout: Layout, epochs: range, *, only_ended: bool) -> None:
    for epoch in epochs:
        if only_ended and (not _ended(layout, epoch) or os.path.exists(_seal_path(layout, epoch))):
            continue
        for suffix in ("", WAL):
            with suppress(OSError):
                os.unlink(path(layout, epoch) + suffix)


def _copy_until_still(source: str, target: str, check_hold: Callable[[], None]) -> None:
    """A checkpoint between reading the database and its WAL loses commits without a trace."""
    try:
        while True:
            check_hold()
            copy(source, target)
            if all(_alike(source + suffix, target + suffix) for suffix in ("", WAL)):
                break
        _sync(target)
    except BaseException:
        files.remove(target)
        files.remove(target + WAL)
        raise


def _sync(ledger: str) -> None:
    for suffix in ("", WAL):
        with suppress(FileNotFoundError), open(ledger + suffix, "r+b") as file:
            os.fsync(file.fileno())


def copy(source: str, target: str) -> None:
    """The database, and then its WAL if it has one."""
    import shutil

    shutil.copyfile(source, target)
    try:
        shutil.copyfile(source + WAL, target + WAL)
    except FileNotFoundError:
        files.remove(target + WAL)


def _alike(source: str, target: str) -> bool:
    try:
        with open(source, "rb") as first, open(target, "rb") as second:
            while (block := first.read(_BLOCK)) == second.read(_BLOCK):
                if not block:
                    return True
            return False
    except FileNotFoundError:
        return not os.path.exists(source) and not os.path.exists(target)
