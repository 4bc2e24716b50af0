"""Connections made of files, for nodes that see the run directory but can reach no port.

A connection is a folder, `mail/<epoch>/<name>`. Each side cuts its stream of frames into numbered
parts: `up.0`, `up.1`, ... towards the dispatcher and `down.0`, ... from it. A part is a file that
one process writes once, and that its reader removes.

Network file systems show names and content late, and in any order. So a reader waits for the next
number, trusts a part only when its length and checksum fit, and opens it again until they do.
"""

import contextlib
import os
import shutil
import struct
import zlib
from time import monotonic
from typing import Optional

from pilotage.rundir.layout import Layout
from pilotage.wire.channel import Channel, Closed
from pilotage.wire.frames import Decoder, FrameError
from pilotage.wire.messages import Message

POLL = 0.02
"""Seconds between two looks at a busy connection. Calls in between touch no file."""

_QUIET_POLL = 0.5  # What that grows to in silence, to spare the file server.
_ACCEPT_POLL = 0.2
_PART_SIZE = 2**20
_WINDOW = 8  # Unread parts in each direction. The rest stays queued, where a heartbeat can pass it.
_LINGER = 120.0  # For a peer to see our last part: NFS may cache a folder for a minute.
_SHUT = "shut"  # Left by a listener that has closed.
_MARK = b"PLM1"  # Tells a part from the zeros that stand in for content yet to arrive.
_HEAD = struct.Struct("!4s?II")  # The mark, whether it is the last, its length, its checksum.


def connect(layout: Layout, epoch: int) -> Channel:
    """Raises OSError if that epoch's dispatcher is not listening, as far as this host can see."""
    with contextlib.suppress(OSError):
        os.listdir(layout.mail)  # Makes NFS forget that the epoch's folder was absent.
    epoch_folder = os.path.join(layout.mail, str(epoch))
    if _SHUT in os.listdir(epoch_folder):
        raise ConnectionRefusedError(f"the dispatcher has stopped reading {epoch_folder}")
    folder = os.path.join(epoch_folder, os.urandom(12).hex())
    os.mkdir(folder, 0o700)
    return _Mailbox(folder, reads="down", writes="up", seen=True)


class Listener:
    """The dispatcher's end. It also clears away what connections leave behind."""

    def __init__(self, layout: Layout, epoch: int) -> None:
        self._folder = os.path.join(layout.mail, str(epoch))
        self._known: dict[str, _Mailbox] = {}
        self._next_look = 0.0
        # The files are not encrypted: these modes are what keeps other users out.
        os.makedirs(layout.mail, 0o700, exist_ok=True)
        os.makedirs(self._folder, 0o700, exist_ok=True)
        for name in os.listdir(layout.mail):
            if name.isdecimal() and int(name) < epoch:
                # This is how a dead dispatcher's peers learn that it will not answer.
                shutil.rmtree(os.path.join(layout.mail, name), ignore_errors=True)

    def accept(self) -> list[Channel]:
        """The connections that are new since the last call."""
        now = monotonic()
        if now < self._next_look:
            return []
        self._next_look = now + _ACCEPT_POLL
        try:
            names = set(os.listdir(self._folder)) - {_SHUT}
        except OSError:
            return []
        for name, known in list(self._known.items()):
            if known.closed_at is not None and now - known.closed_at > _LINGER:
                shutil.rmtree(os.path.join(self._folder, name), ignore_errors=True)
                if name not in names:
                    del self._known[name]
        new = {
            name: _Mailbox(os.path.join(self._folder, name), reads="up", writes="down", seen=False)
            for name in sorted(names - self._known.keys())
        }
        self._known.update(new)
        return list(new.values())

    def close(self) -> None:
        """Refuse new connections, and hang up on those that are open or waiting."""
        with contextlib.suppress(OSError), open(os.path.join(self._folder, _SHUT), "wb"):
            pass
        self._next_look = 0.0
        self.accept()
        self._next_look = float("inf")
        for channel in self._known.values():
            channel.close()


class _Mailbox(Channel):
    def __init__(self, folder: str, *, reads: str, writes: str, seen: bool) -> None:
        super().__init__()
        self.closed_at: Optional[float] = None
        self._folder = folder
        self._reads, self._writes = reads, writes
        self._seen = seen  # A folder that was never seen may be late, and not deleted.
        self._read = self._written = 0  # Counts of parts.
        self._unread = 0  # At most this many of our parts are still unread.
        self._decoder = Decoder()
        self._ended: Optional[str] = None
        self._active = monotonic()
        self._looked = self._wrote = float("-inf")

    def fileno(self) -> int:
        return -1

    def flush(self) -> bool:
        if self._ended is not None:
            raise Closed(self._ended)
        now = monotonic()
        if self.backlog and now - self._wrote >= POLL:
            if self._unread >= _WINDOW and self._due(now, self._wrote):
                self._wrote = now
                self._list()
            while self.backlog and self._unread < _WINDOW:
                self._active = self._wrote = now
                try:
                    self._write_part(self._next_part(), last=False)
                except OSError as error:
                    self._ended = f"cannot write in {self._folder}: {error.strerror}"
                    raise Closed(self._ended) from error
        return not self.backlog

    def receive(self) -> list[Message]:
        now = monotonic()
        if self._ended is None and self._due(now, self._looked):
            self._looked = now
            names = self._list()
            while f"{self._reads}.{self._read}" in names and self._read_part():
                self._active = now
        try:
            messages = list(iter(self._decoder.pop, None))
        except FrameError as error:
            self._ended = str(error)
            raise Closed(self._ended) from error
        if self._ended is not None and not messages:
            raise Closed(self._ended)
        return messages

    def close(self) -> None:
        if self.closed_at is not None:
            return
        self.closed_at = monotonic()
        if self._ended is None:
            # What the rate limit held back leaves now: a Goodbye is often followed by `close`.
            with contextlib.suppress(OSError):
                while self.backlog > _PART_SIZE and self._unread < _WINDOW:
                    self._write_part(self._next_part(), last=False)
                self._write_part(self._next_part(), last=True)
        else:
            shutil.rmtree(self._folder, ignore_errors=True)
        self._ended = "the connection is closed"
        self._queue.clear()
        self._leaving = memoryview(b"")
        self._decoder = Decoder()

    def _due(self, now: float, last: float) -> bool:
        return now - last >= min(_QUIET_POLL, max(POLL, (now - self._active) / 10))

    def _list(self) -> set[str]:
        try:
            names = set(os.listdir(self._folder))
        except OSError as error:
            if self._seen:
                self._ended = f"cannot read {self._folder}: {error.strerror}"
            return set()
        self._seen = True
        self._unread = sum(name.startswith(self._writes) for name in names)
        return names

    def _next_part(self) -> bytes:
        pieces = []
        room = _PART_SIZE
        while room and (self._leaving or self._queue):
            frame = self._leaving or memoryview(self._queue.popleft())
            pieces.append(frame[:room])
            self._leaving = frame[room:]
            room -= len(pieces[-1])
        self.backlog -= _PART_SIZE - room
        return b"".join(pieces)

    def _write_part(self, body: bytes, *, last: bool) -> None:
        draft = os.path.join(self._folder, f".{self._writes}")
        with open(draft, "wb") as file:
            file.write(_HEAD.pack(_MARK, last, len(body), zlib.crc32(body, last)))
            file.write(body)
        os.rename(draft, os.path.join(self._folder, f"{self._writes}.{self._written}"))
        self._written += 1
        self._unread += 1

    def _read_part(self) -> bool:
        """Read the next part, if all of it has arrived."""
        path = os.path.join(self._folder, f"{self._reads}.{self._read}")
        try:
            with open(path, "rb") as file:
                mark, last, length, checksum = _HEAD.unpack(file.read(_HEAD.size))
                body = file.read(_PART_SIZE)
        except (OSError, struct.error):
            return False
        if (mark, length, checksum) != (_MARK, len(body), zlib.crc32(body, last)):
            return False
        with contextlib.suppress(OSError):
            os.unlink(path)
        self._read += 1
        self._decoder.feed(body)
        if last:
            self._ended = "the other side hung up"
        return True
