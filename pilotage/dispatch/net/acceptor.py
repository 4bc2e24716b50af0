"""Accepts connections and does their TLS handshakes without blocking, so none can stall it."""

import socket
import ssl
import time
from collections.abc import Callable
from functools import partial

from pilotage.base.loop import Loop
from pilotage.wire.channel import Channel, TlsChannel

_HANDSHAKE_TIME = 10.0
_MAX_WAITING = 2048  # Beyond this, the one that has waited longest makes room.
_PER_TURN = 64


class Acceptor:
    def __init__(
        self, loop: Loop, context: ssl.SSLContext, admit: Callable[[Channel], None]
    ) -> None:
        self._loop, self._context, self._admit = loop, context, admit
        self._listener: socket.socket | None = None
        self._waiting: dict[ssl.SSLSocket, float] = {}

    def open(self, listener: socket.socket) -> None:
        self._listener = listener
        listener.setblocking(False)
        self._loop.watch(listener.fileno(), partial(self._accept, listener))

    def _accept(self, listener: socket.socket) -> None:
        for _ in range(_PER_TURN):
            try:
                plain, _address = listener.accept()
            except (BlockingIOError, ConnectionError):
                return
            except OSError:  # Out of descriptors. Stop listening until `sweep`.
                self._loop.unwatch(listener.fileno())
                for stranger in list(self._waiting)[:_PER_TURN]:
                    self._reject(stranger)
                return
            if len(self._waiting) >= _MAX_WAITING:
                self._reject(next(iter(self._waiting)))
            try:
                plain.setblocking(False)
                plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                caller = self._context.wrap_socket(
                    plain, server_side=True, do_handshake_on_connect=False
                )
            except OSError:
                plain.close()
                continue
            self._waiting[caller] = time.monotonic() + _HANDSHAKE_TIME
            self._handshake(caller)

    def _handshake(self, caller: ssl.SSLSocket) -> None:
        if caller not in self._waiting:
            return
        try:
            caller.do_handshake()
            channel = TlsChannel(caller)
        except (ssl.SSLWantReadError, ssl.SSLWantWriteError) as want:
            writing = isinstance(want, ssl.SSLWantWriteError)
            self._loop.watch(caller.fileno(), partial(self._handshake, caller), writing=writing)
        except OSError:
            self._reject(caller)
        else:
            del self._waiting[caller]
            self._admit(channel)

    def _reject(self, caller: ssl.SSLSocket) -> None:
        del self._waiting[caller]
        self._loop.unwatch(caller.fileno())
        caller.close()

    def sweep(self, now: float) -> None:
        for caller in [caller for caller, limit in self._waiting.items() if limit < now]:
            self._reject(caller)
        if self._listener:
            self.open(self._listener)

    def close(self) -> None:
        if self._listener:
            self._listener.close()
        for caller in list(self._waiting):
            self._reject(caller)
