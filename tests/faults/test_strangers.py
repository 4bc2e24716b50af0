"""Whoever else connects to the dispatcher's port."""

import contextlib
import random
import shutil
import socket
import ssl
import struct

import pytest

from pilotage.ledger import directory
from pilotage.rundir import ticket
from pilotage.wire import messages as m
from pilotage.wire import tls
from pilotage.wire.frames import MAX_FRAME, encode
from pilotage.worker import bundle

HELLO = encode(m.ClientHello(m.PROTOCOL, "stranger"))
TLS_ALERT = b"\x15"


@pytest.fixture
def busy(here):
    """A run with two jobs running and two to come. It must end as if nobody had called."""
    here.site(worker={"lease": "90s"})
    script = here.start(here.sweep(4))
    here.started(2)
    before = here.holder()
    with contextlib.ExitStack() as connections:

        def connect():
            address = "127.0.0.1", before.port
            return connections.enter_context(socket.create_connection(address, timeout=60))

        def finish():
            here.jobs.open()
            script.finish(0)
            here.jobs.assert_ran_once(range(4))
            assert here.holder().epoch == before.epoch
            assert len(here.recorded("workers")) == 1
            assert "lost the connection" not in here.worker_logs()

        yield connect, finish


def answer(connection, data=b""):
    """All that comes back before the dispatcher hangs up."""
    heard = b""
    with connection, contextlib.suppress(ConnectionError, ssl.SSLError):
        connection.sendall(data)
        while piece := connection.recv(4096):
            heard += piece
    return heard


def trusting(key=None):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if key:
        context.load_cert_chain(key)
    return context


def test_scans_garbage_wrong_keys_and_huge_frames_get_nothing(here, busy):
    connect, finish = busy
    ours = tls.peer_context(here.layout.peer_key)
    other = directory.create(here.folder / "other").layout
    silent = [connect() for _ in range(200)]

    for _ in range(100):
        with connect() as scan:
            scan.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    for garbage in (b"GET / HTTP/1.1\r\n\r\n", HELLO, random.Random(1).randbytes(2**16)):
        heard = answer(connect(), garbage)
        assert heard[:1] in (b"", TLS_ALERT) and len(heard) <= 7
    for context in (trusting(), trusting(other.peer_key)):
        assert answer(context.wrap_socket(connect()), HELLO) == b""
    for frame in (struct.pack("!II", 2, MAX_FRAME), struct.pack("!II", 4, 0) + b"junk"):
        assert answer(ours.wrap_socket(connect()), frame) == b""
    with ours.wrap_socket(connect()) as member:
        member.sendall(encode(m.ClientHello(m.PROTOCOL, "member", observer=True)))
        assert b"Welcome" in member.recv(4096)

    silent += [connect() for _ in range(200)]
    finish()
    assert {answer(connection) for connection in silent} == {b""}


@pytest.mark.slow
def test_silent_callers_and_the_worker_of_another_run_are_turned_away(here, busy):
    connect, finish = busy
    mute, halfway = connect(), connect()
    halfway.sendall(b"\x16\x03\x01\x02\x00\x01")
    nameless = tls.peer_context(here.layout.peer_key).wrap_socket(connect())
    other = directory.create(here.folder / "other")
    folder = here.folder / "stray"
    terms = ticket.Ticket(
        other.layout.root, other.id, "", ["127.0.0.1"], here.holder().port, 15, 60, cores=2
    )
    here.runner.write(folder / ticket.TICKET, terms.to_json())
    shutil.copy(other.layout.peer_key, folder / ticket.KEY)
    bundle.build(str(folder / ticket.BUNDLE))

    command = [here.runner.interpreter, folder / ticket.BUNDLE, folder / ticket.TICKET]
    said = here.start(command).finish(69)

    assert "cannot reach the dispatcher" in said and "not this run's" in said
    assert [answer(each) for each in (mute, halfway, nameless)] == [b""] * 3
    assert len(here.jobs.all()) == 2
    finish()
