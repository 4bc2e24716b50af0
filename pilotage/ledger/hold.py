"""The right to dispatch a run. It uses no file locks, and needs no cleaning up.

Epoch N belongs to whoever links a record to `hold/N/holder`. The record is whole from that
instant, so even a holder that dies at once can be proven dead.
"""

import os
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from pilotage.base.syncing import sync
from pilotage.ledger import copies, files, timing
from pilotage.ledger.errors import LedgerError, damaged, storage_error
from pilotage.ledger.store import Ledger
from pilotage.rundir import holder
from pilotage.rundir.holder import Holder
from pilotage.rundir.layout import Layout


class Hold:
    def __init__(self, layout: Layout, record: Holder, descriptor: int, began: float) -> None:
        self.epoch = record.epoch
        self._layout = layout
        self._record = record
        self._written = b""
        self._descriptor = descriptor
        self._timer = timing.HoldTimer(record.period, began)
        self._ledger: Ledger | None = None
        self._writing = threading.Lock()
        self._released = threading.Event()
        threading.Thread(target=self._keep, name="hold", daemon=True).start()

    def held(self) -> bool:
        """Whether this process may act. Once false, it stays false."""
        return self._timer.held(timing.now())

    def publish(self, addresses: Sequence[str], port: int) -> None:
        with self._writing:
            self._record = self._record._replace(addresses=tuple(addresses), port=port)
        self._renew()

    def open_ledger(self) -> Ledger:
        """Raises `LedgerError` if the disk is full or the hold has lapsed."""
        if self._ledger is None:
            try:
                home = copies.inherit(self._layout, self.epoch, self._check)
                self._ledger = Ledger(self._layout, copies.path(self._layout, home), self.epoch)
                sync(holder.folder(self._layout, home))  # The WAL is now sure to last.
            except OSError as error:
                raise storage_error("take over the ledger of", self._layout.root, error) from error
            with self._writing:  # The next renewal publishes it.
                self._record = self._record._replace(writing=True)
        return self._ledger

    def release(self) -> None:
        """Close the ledger, and let a successor in at once. Safe after a lapse, and twice."""
        if self._released.is_set():
            return
        if self._ledger is not None:
            with self._writing, suppress(OSError):  # Closing removes the WAL.
                self._write(self._record._replace(writing=False))
            self._ledger.close()
        self._timer.end()
        self._released.set()
        with self._writing:
            with suppress(OSError):  # Then the successor waits for our death, or for a period.
                self._write(self._record._replace(released=True))
            with suppress(OSError):
                os.close(self._descriptor)

    def _check(self) -> None:
        if not self.held():
            raise LedgerError(
                f"The hold on {self._layout.root} lapsed, because this process or the file "
                "system stood still. Nothing is lost: run it again."
            )

    def _keep(self) -> None:
        interval = timing.renewal_interval(self._record.period)
        while not self._released.wait(interval) and self.held():
            self._renew()

    def _renew(self) -> None:
        # One failure does not end the hold: the next renewal may still be in time.
        with self._writing, suppress(OSError):
            began = timing.now()
            if not self._timer.held(began):
                return
            self._write(self._record._replace(counter=self._record.counter + 1))
            # The run may have been deleted, and another made at its path, so read the record back.
            ours = holder.read_epoch(self._layout, self.epoch) == holder.decode(self._written)
            if ours and holder.read_epoch(self._layout, self.epoch + 1) is None:
                self._timer.renewed(began, timing.now())
            else:
                self._timer.end()

    def _write(self, record: Holder) -> None:
        self._record, self._written = record, holder.encode(record)
        os.pwrite(self._descriptor, self._written, 0)
        files.sync_data(self._descriptor)


def acquire(layout: Layout, period: float) -> Hold | None:
    """Take the hold, or return None on evidence of a live holder. May wait for a period."""
    if os.path.exists(layout.identity) and not os.path.exists(layout.hold):
        raise damaged(layout.hold, "is missing")
    try:
        while (epoch := _next_free_epoch(layout)) is not None:
            if hold := _take(layout, epoch, period):
                return hold
            winner = holder.read_epoch(layout, epoch)
            if winner is None or not winner.ended:
                break
    except OSError as error:
        raise storage_error("take the hold on", layout.root, error) from error
    return None


def _next_free_epoch(layout: Layout) -> int | None:
    """The epoch to compete for, or None if the holder is alive."""
    watch = None
    while True:
        began = timing.now()
        seen = holder.read(layout)
        if seen is None:
            return 1
        if seen.ended:
            return seen.epoch + 1
        watch = watch or timing.HolderWatch(seen, timing.now())
        verdict = watch.judge(seen, began)
        if verdict != "unsure":
            return seen.epoch + 1 if verdict == "lapsed" else None
        time.sleep(timing.renewal_interval(seen.period) / 10)


def _take(layout: Layout, epoch: int, period: float) -> Hold | None:
    folder, path = holder.folder(layout, epoch), holder.record_path(layout, epoch)
    with suppress(FileExistsError):
        os.mkdir(folder, 0o700)
    record = holder.this_process(epoch, period)
    staged = files.staging_path(folder)
    try:
        files.write_new(staged, holder.encode(record))
        sync(layout.hold)
        began = timing.now()
        try:
            os.link(staged, path)
        except FileExistsError:
            # NFS may repeat a link whose reply was lost, and then report our own as a rival's.
            if not os.path.samefile(staged, path):
                return None
    finally:
        files.remove(staged)
    return Hold(layout, record, os.open(path, os.O_WRONLY), began)
