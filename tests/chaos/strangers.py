"""Visitors without the run's certificate, at the dispatcher's port on this host."""

import contextlib
import random
import socket
import ssl
import sys
import time

address, chance = ("127.0.0.1", int(sys.argv[1])), random.Random(sys.argv[2])
silent = [socket.create_connection(address, 10) for _ in range(20)]
for greeting in (b"", b"GET / HTTP/1.0\r\n\r\n", b"\xff" * 8, chance.randbytes(100_000)):
    with contextlib.suppress(OSError), socket.create_connection(address, 10) as visitor:
        visitor.sendall(greeting)
context = ssl.create_default_context()
context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
with (
    contextlib.suppress(OSError),
    context.wrap_socket(socket.create_connection(address, 10)) as tls,
):
    tls.sendall(b"\xff" * 8)
time.sleep(2)
