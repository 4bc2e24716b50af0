"""Reads chunks for workers no faster than their connections take them.

Each worker asks for several at once. A thousand that start together would otherwise put
gigabytes in the dispatcher's memory.
"""

from collections import deque
from collections.abc import Callable
from functools import partial

from pilotage.dispatch.effects.transfers import Reply
from pilotage.rundir.blobs import CHUNK
from pilotage.wire.channel import Channel
from pilotage.wire.messages import Message

_READS = 4  # At once, for all connections together.

Read = Callable[[Reply], None]
"""Starts to read a chunk, and later replies exactly once."""


class Pacer:
    def __init__(self) -> None:
        self._waiting: dict[Channel, deque[tuple[Read, Reply]]] = {}
        self._reading: list[Channel] = []

    def add(self, channel: Channel, read: Read, reply: Reply) -> None:
        self._waiting.setdefault(channel, deque()).append((read, reply))

    def forget(self, channel: Channel) -> None:
        self._waiting.pop(channel, None)

    def serve(self) -> None:
        """Call after each flush. Connections take turns, and a stalled one holds up no other."""
        while len(self._reading) < _READS and (channel := self._next()) is not None:
            asked = self._waiting.pop(channel)
            read, reply = asked.popleft()
            if asked:
                self._waiting[channel] = asked
            self._reading.append(channel)
            read(partial(self._finish, channel, reply))

    def _next(self) -> Channel | None:
        for channel in self._waiting:
            if channel.backlog + CHUNK * self._reading.count(channel) <= CHUNK:
                return channel
        return None

    def _finish(self, channel: Channel, reply: Reply, chunk: Message) -> None:
        self._reading.remove(channel)
        reply(chunk)
