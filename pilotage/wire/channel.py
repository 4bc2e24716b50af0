"""A connection that carries messages and never blocks."""

import socket
import ssl
from abc import ABC, abstractmethod
from collections import deque
from contextlib import suppress
from typing import Optional

from pilotage.wire.frames import Decoder, FrameError, encode
from pilotage.wire.messages import Message

_RECORD = 2**14  # TLS reads and writes at most this much at a time.
_TURN = 2**20  # What one call reads or writes before other connections get their turn.


class Closed(Exception):
    """The connection is over. The message says why."""


class Channel(ABC):
    """What TLS connections and mailboxes have in common. For one thread at a time."""

    def __init__(self) -> None:
        self.backlog = 0  # Bytes that `send` took and `flush` has not written yet.
        self._queue: deque[bytes] = deque()
        self._leaving = memoryview(b"")

    def send(self, message: Message, *, urgent: bool = False) -> None:
        """Queue a message. An urgent one overtakes all that have not begun to leave."""
        frame = encode(message)
        self.backlog += len(frame)
        (self._queue.appendleft if urgent else self._queue.append)(frame)

    @abstractmethod
    def fileno(self) -> int:
        """What to wait on, or -1 for a channel that has to be polled."""

    @abstractmethod
    def flush(self) -> bool:
        """Write what can be written now, and say whether that was all. Raises `Closed`."""

    @abstractmethod
    def receive(self) -> list[Message]:
        """The messages that have arrived, perhaps none. Raises `Closed` after the last."""

    @abstractmethod
    def close(self) -> None: ...


class TlsChannel(Channel):
    """A channel over a socket whose TLS handshake is done."""

    def __init__(self, connection: ssl.SSLSocket) -> None:
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        super().__init__()
        self._socket = connection
        self._decoder = Decoder()
        self._ended: Optional[str] = None

    def fileno(self) -> int:
        return self._socket.fileno()

    def flush(self) -> bool:
        written = 0
        while self.backlog and written < _TURN:
            if not self._leaving:
                self._leaving = memoryview(self._next_frames())
            try:
                count = self._socket.send(self._leaving)
            except (ssl.SSLWantWriteError, ssl.SSLWantReadError):
                break
            except OSError as error:
                raise Closed(str(error)) from error
            self._leaving = self._leaving[count:]
            self.backlog -= count
            written += count
        return not self.backlog

    def _next_frames(self) -> bytes:
        """Small frames share a TLS record, and so a system call."""
        frames = [self._queue.popleft()]
        size = len(frames[0])
        while self._queue and size + len(self._queue[0]) <= _RECORD:
            frames.append(self._queue.popleft())
            size += len(frames[-1])
        return b"".join(frames)

    def receive(self) -> list[Message]:
        if self._ended is not None:
            raise Closed(self._ended)
        self._ended = self._read()
        messages: list[Message] = []
        try:
            messages += iter(self._decoder.pop, None)
        except FrameError as error:
            self._ended = str(error)
        if self._ended is None:
            return messages
        if not messages:
            raise Closed(self._ended)
        # Keeps the socket readable, so that the caller comes back to hear of the end.
        with suppress(OSError):
            socket.socket.shutdown(self._socket, socket.SHUT_RD)
        return messages

    def _read(self) -> Optional[str]:
        # Whole records are taken, so nothing waits inside TLS where a selector cannot see it.
        for _ in range(_TURN // _RECORD):
            try:
                data = self._socket.recv(_RECORD)
            except (ssl.SSLWantReadError, ssl.SSLWantWriteError):
                break
            except OSError as error:
                return str(error)
            if not data:
                return "the other side hung up"
            self._decoder.feed(data)
        return None

    def close(self) -> None:
        self._socket.close()
