"""Who holds a run: the record that each epoch's holder publishes, and what it proves."""

import json
import os
import socket
import time
import zlib
from typing import NamedTuple, Optional

from pilotage.base import proc
from pilotage.rundir.layout import Layout

RECORD_SIZE = 4096
"""A record never changes size, so that a renewal needs no new block on a full disk."""

LONGEST_PERIOD = 30.0
LOOPBACK = "127.0.0.1"  # A holder always listens here too.


class Holder(NamedTuple):
    epoch: int
    host: str = ""
    pid: int = 0
    addresses: tuple[str, ...] = ()
    port: int = 0  # Zero until the holder listens.
    period: float = LONGEST_PERIOD
    counter: int = 0
    released: bool = False
    boot: str = ""
    network: str = ""  # Its network namespace.
    processes: str = ""  # The namespaces in which `pid` and `born` mean something.
    born: str = ""  # When the process started, which tells it from a later one with its pid.
    writing: bool = False  # It has the ledger open, so the ledger's WAL exists.

    @property
    def here(self) -> bool:
        """Whether its loopback address is ours."""
        ours = socket.gethostname(), proc.boot(), proc.link("self/ns/net")
        return (self.host, self.boot, self.network) == ours

    @property
    def routes(self) -> list[str]:
        """The addresses at which to call it from here."""
        return [LOOPBACK] if self.here else list(self.addresses)

    @property
    def dead(self) -> bool:
        """Whether its process is provably gone. From another host, it never is."""
        ours = socket.gethostname(), proc.boot(), _processes()
        if not all(ours) or (self.host, self.boot, self.processes) != ours:
            return False
        try:
            os.kill(self.pid, 0)
        except ProcessLookupError:
            return True
        except PermissionError:
            pass
        process = proc.process(self.pid)
        return process is not None and (process.born != self.born or process.ended)

    @property
    def ended(self) -> bool:
        """Whether it is certain never to touch the ledger again."""
        return self.released or self.dead


def this_process(epoch: int, period: float) -> Holder:
    process = proc.process(os.getpid())
    return Holder(
        epoch,
        socket.gethostname(),
        os.getpid(),
        period=period,
        boot=proc.boot(),
        network=proc.link("self/ns/net"),
        processes=_processes() if process else "",
        born=process.born if process else "",
    )


def folder(layout: Layout, epoch: int) -> str:
    return os.path.join(layout.hold, str(epoch))


def record_path(layout: Layout, epoch: int) -> str:
    return os.path.join(folder(layout, epoch), "holder")


def epochs(layout: Layout) -> list[int]:
    """The epochs that have a folder, newest first. The newest may not be taken yet."""
    try:
        names = os.listdir(layout.hold)
    except (FileNotFoundError, NotADirectoryError):
        return []
    return sorted((int(name) for name in names if name.isascii() and name.isdigit()), reverse=True)


def read(layout: Layout) -> Optional[Holder]:
    """The newest epoch's holder, alive or not. None if nobody has ever held the run."""
    return next(filter(None, (read_epoch(layout, epoch) for epoch in epochs(layout))), None)


def read_epoch(layout: Layout, epoch: int) -> Optional[Holder]:
    # A read can overlap a renewal. It opens the file anew each time, which defeats NFS's cache.
    for pause in (0.001, 0.01, 0.05, 0):
        try:
            with open(record_path(layout, epoch), "rb", buffering=0) as file:
                holder = decode(file.read(RECORD_SIZE))
        except FileNotFoundError:
            return None
        if holder is not None:
            return holder
        time.sleep(pause)
    return Holder(epoch)  # A crash tore the record. Treat it as a holder that never renews.


def encode(holder: Holder) -> bytes:
    """A line of JSON and its checksum. If the addresses do not fit, the last are left out."""
    text = json.dumps(holder._asdict()).encode()
    record = b"%s\n%08x\n" % (text, zlib.crc32(text))
    if len(record) > RECORD_SIZE:
        return encode(holder._replace(addresses=holder.addresses[: len(holder.addresses) // 2]))
    return record.ljust(RECORD_SIZE, b"\n")


def decode(record: bytes) -> Optional[Holder]:
    text, _, rest = record.partition(b"\n")
    if not text or rest[:8] != b"%08x" % zlib.crc32(text):
        return None
    fields = json.loads(text)
    fields["addresses"] = tuple(fields["addresses"])
    return Holder(**{name: fields[name] for name in Holder._fields if name in fields})


def _processes() -> str:
    if proc.link("self") != str(os.getpid()):
        return ""  # There is no /proc, or it shows another namespace's processes.
    return proc.link("self/ns/pid") + proc.link("self/ns/time")
