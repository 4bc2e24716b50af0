"""Mutual TLS 1.3 under a run's own certificates, and reaching a dispatcher at any address.

A key file holds a key, its certificate and the run's authority. That authority signed one server
and one client certificate and was then thrown away, so host names would add nothing.
"""

import queue
import socket
import ssl
import threading
import time
from collections.abc import Sequence
from typing import Union

from pilotage.base.errors import DataError
from pilotage.rundir.layout import Layout
from pilotage.wire.channel import TlsChannel


class Unreachable(Exception):
    """No address led to this run's dispatcher. `errors` says what happened at each."""

    def __init__(self, errors: dict[str, str]) -> None:
        super().__init__(errors)
        self.errors = errors

    def __str__(self) -> str:
        tried = "; ".join(f"{address}: {error}" for address, error in self.errors.items())
        return tried or "there is no address to try"


def server_context(layout: Layout) -> ssl.SSLContext:
    context = _context(ssl.PROTOCOL_TLS_SERVER, layout.dispatcher_key)
    context.num_tickets = 0
    return context


def peer_context(pem_path: str) -> ssl.SSLContext:
    return _context(ssl.PROTOCOL_TLS_CLIENT, pem_path)


def _context(protocol: int, pem_path: str) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.options |= ssl.OP_NO_TICKET
    context.check_hostname = False
    context.verify_mode = ssl.CERT_REQUIRED
    try:
        context.load_cert_chain(pem_path)
        context.load_verify_locations(pem_path)
    except OSError as error:
        why = "it is damaged" if isinstance(error, ssl.SSLError) else error.strerror
        raise DataError(
            f"Cannot load the run's credentials from {pem_path}: {why}. "
            "Restore that file, or use a new run directory."
        ) from error
    return context


def dial(
    addresses: Sequence[str], port: int, context: ssl.SSLContext, timeout: float
) -> tuple[TlsChannel, str]:
    """Try all addresses at once. The first finished handshake wins, and the others are closed."""
    race = _Race(port, context, timeout)
    errors = dict.fromkeys(addresses, f"no answer within {timeout:g} s")
    # Threads, because nothing else puts a time limit on looking up a name.
    for address in errors:
        threading.Thread(target=race.run, args=(address,), name="dial", daemon=True).start()
    try:
        for _ in range(len(errors)):
            address, result = race.results.get(timeout=max(0, race.deadline - time.monotonic()))
            if not isinstance(result, str):
                return result, address
            errors[address] = result
    except queue.Empty:
        pass
    finally:
        race.end()
    raise Unreachable(errors)


class _Race:
    def __init__(self, port: int, context: ssl.SSLContext, timeout: float) -> None:
        self.deadline = time.monotonic() + timeout
        self.results: queue.SimpleQueue[tuple[str, Union[TlsChannel, str]]] = queue.SimpleQueue()
        self._port = port
        self._context = context
        self._lock = threading.Lock()
        self._over = False

    def run(self, address: str) -> None:
        result: Union[TlsChannel, str]
        try:
            result = self._connect(address)
        except (OSError, UnicodeError) as error:
            result = _explain(error)
        with self._lock:
            self.results.put((address, result))
        if self._over:
            self.end()

    def end(self) -> None:
        with self._lock:
            self._over = True
            while not self.results.empty():
                _, result = self.results.get()
                if not isinstance(result, str):
                    result.close()

    def _left(self) -> float:
        return max(0.001, self.deadline - time.monotonic())

    def _connect(self, address: str) -> TlsChannel:
        # As bytes, a plain name needs no IDNA codec, which is slow to import.
        host = address.encode("ascii" if address.isascii() else "idna")
        with socket.create_connection((host, self._port), self._left()) as plain:  # type: ignore[arg-type]
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            plain.settimeout(self._left())
            return TlsChannel(self._context.wrap_socket(plain))


def _explain(error: Exception) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"what answers there is not this run's dispatcher ({error.verify_message})"
    if isinstance(error, ssl.SSLError):
        return f"the TLS handshake failed ({error.reason or error})"
    if isinstance(error, socket.timeout):
        return "connected, but no handshake followed" if "handshake" in str(error) else "timed out"
    return getattr(error, "strerror", None) or str(error)
