"""Asks a run questions from any host. It never takes the hold, and never starts anything."""

import os
import selectors
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self, TypedDict

from pilotage.ledger import timing
from pilotage.ledger.pages import every
from pilotage.rundir import holder
from pilotage.rundir.holder import Holder
from pilotage.rundir.layout import Layout
from pilotage.wire import tls
from pilotage.wire.channel import Closed, TlsChannel
from pilotage.wire.messages import PROTOCOL, Answer, ClientHello, Heartbeat, Message, Query, Welcome

if TYPE_CHECKING:
    from pilotage.ledger.view import View

_PATIENCE = 2.0  # For each of: the handshake, the welcome and an answer.
_RETRY = 10.0  # Before another call to a holder that did not answer.


class Dispatcher(TypedDict):
    host: str
    pid: int
    epoch: int


class Reader:
    """Asks the holder, and reads the files when there is no answer. For one thread at a time."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._channel: TlsChannel | None = None
        self._view: View | None = None
        self._called: Holder | None = None  # The holder's record just before the latest call to it.
        self._called_at = 0.0
        self._still: Holder | None = None  # A holder that was watched, and did not renew its hold.
        self._requests = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def query(self, name: str, /, **arguments: Any) -> Any:
        """Run one of `ledger.queries`. Whatever goes wrong is a `PilotageError`."""
        if self._connect():
            self._requests += 1
            answer = self._exchange(Query(self._requests, name, arguments), Answer)
            # After an error the files either answer, or raise it here with its own type.
            if isinstance(answer, Answer) and not answer.error:
                return answer.value
        if self._view is None:
            from pilotage.ledger.view import View

            self._view = View(self._layout)
        return self._view.query(name, arguments)

    def items(self, name: str, /, **arguments: Any) -> Iterator[Any]:
        """The items of all pages of a paged query, fetched as they are wanted."""
        return every(self.query, name, **arguments)

    def dispatcher(self) -> Dispatcher | None:
        """The holder, if it answers or is seen to renew its hold."""
        record = holder.read(self._layout)
        if record is None or record.ended:
            return None
        if not (self._connect() and self._exchange(Heartbeat(0.0), Heartbeat)):
            record = self._renewing(record)
        return record and Dispatcher(host=record.host, pid=record.pid, epoch=record.epoch)

    def close(self) -> None:
        self._hang_up()
        self._called = None
        if self._view is not None:
            self._view.close()

    def _renewing(self, first: Holder) -> Holder | None:
        if self._still == first:
            return None
        deadline = timing.now() + 2 * timing.renewal_interval(first.period)
        while (record := holder.read(self._layout)) is not None and not record.ended:
            if record != first:
                return record
            if timing.now() > deadline:
                self._still = first
                break
            time.sleep(0.02)
        return None

    def _connect(self) -> bool:
        if self._channel is not None:
            return True
        record, called = holder.read(self._layout), self._called
        if record is None or not record.port or record.ended:
            return False
        same = called is not None and called.epoch == record.epoch
        if record == called or (same and timing.now() < self._called_at + _RETRY):
            return False
        context = tls.peer_context(self._layout.peer_key)
        with suppress(tls.Unreachable):
            self._channel, _ = tls.dial(record.routes, record.port, context, _PATIENCE)
            self._exchange(ClientHello(PROTOCOL, os.urandom(8).hex(), observer=True), Welcome)
        self._called, self._called_at = record, timing.now()
        return self._channel is not None

    def _exchange(self, message: Message, reply: type) -> Message | None:
        """The reply, or else None and the connection is given up."""
        channel, deadline = self._channel, time.monotonic() + _PATIENCE
        assert channel is not None
        answer = None
        try:
            channel.send(message)
            with suppress(Closed), selectors.DefaultSelector() as selector:
                selector.register(channel, selectors.EVENT_READ)
                while answer is None and (left := deadline - time.monotonic()) > 0:
                    selector.select(left if channel.flush() else 0.005)
                    answer = next((m for m in channel.receive() if type(m) is reply), None)
        finally:
            if answer is None:
                self._hang_up()
                self._called_at = timing.now()
        return answer

    def _hang_up(self) -> None:
        if self._channel is not None:
            self._channel.close()
            self._channel = None
