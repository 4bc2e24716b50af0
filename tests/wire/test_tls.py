import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import pytest
from cryptography import x509

from pilotage.base.errors import DataError
from pilotage.ledger import directory
from pilotage.wire import tls


@pytest.fixture
def layout(tmp_path):
    return directory.create(tmp_path / "run").layout


@pytest.fixture
def stranger(tmp_path):
    return directory.create(tmp_path / "other").layout


def handshake(server, client):
    """Both ends, through memory. Returns the client's."""
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    ends = client.wrap_bio(down, up), server.wrap_bio(up, down, server_side=True)
    for end in ends:
        with pytest.raises(ssl.SSLWantReadError):
            end.do_handshake()
    for end in ends:
        end.do_handshake()
    ends[1].write(b"hello")
    assert ends[0].read() == b"hello"
    return ends[0]


def test_a_run_speaks_tls_1_3_without_tickets(layout):
    client = handshake(tls.server_context(layout), tls.peer_context(layout.peer_key))
    assert client.version() == "TLSv1.3"
    assert not client.session.has_ticket


@pytest.mark.parametrize("certificate", ["another run's", "none"])
def test_the_dispatcher_refuses_a_peer_whose_certificate_is(certificate, layout, stranger):
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    client.check_hostname, client.verify_mode = False, ssl.CERT_NONE
    if certificate != "none":
        client.load_cert_chain(stranger.peer_key)
    with pytest.raises(ssl.SSLError, match=r"CERTIFICATE_VERIFY_FAILED|DID_NOT_RETURN_A_CERT"):
        handshake(tls.server_context(layout), client)


def test_a_peers_key_cannot_serve_as_the_dispatchers(layout):
    layout.dispatcher_key = layout.peer_key
    with pytest.raises(ssl.SSLCertVerificationError):
        handshake(tls.server_context(layout), tls.peer_context(layout.peer_key))


def test_certificates_are_valid_whatever_a_nodes_clock_says(layout):
    for path in (layout.peer_key, layout.dispatcher_key):
        own, authority = x509.load_pem_x509_certificates(Path(path).read_bytes())
        for certificate in (own, authority):
            assert certificate.not_valid_before_utc <= datetime.fromtimestamp(0, UTC)
            assert certificate.not_valid_after_utc.year > 3000


def test_missing_or_damaged_credentials_are_named(tmp_path):
    path = tmp_path / "peer.pem"
    with pytest.raises(DataError, match=r"peer\.pem: No such file"):
        tls.peer_context(str(path))
    path.write_text("-----BEGIN")
    with pytest.raises(DataError, match="damaged"):
        tls.peer_context(str(path))


def dial_while_serving(server, addresses, client):
    """127.0.0.1 shakes hands, 127.0.0.2 is silent, and any other refuses."""
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        port = listener.getsockname()[1]
        with socket.create_server(("127.0.0.2", port)):
            pool.submit(lambda: server.wrap_socket(listener.accept()[0], server_side=True).close())
            return tls.dial(addresses, port, client, 600)


def test_the_address_that_answers_wins_without_waiting_for_the_others(layout):
    contexts = tls.server_context(layout), tls.peer_context(layout.peer_key)
    channel, address = dial_while_serving(
        contexts[0], ["127.0.0.2", "127.0.0.3", "127.0.0.1"], contexts[1]
    )
    channel.close()
    assert address == "127.0.0.1"


def test_each_address_is_reported_with_its_error(layout, stranger):
    contexts = tls.server_context(stranger), tls.peer_context(layout.peer_key)
    with pytest.raises(tls.Unreachable, match=r"127\.0\.0\.3: Connection refused") as caught:
        dial_while_serving(contexts[0], ["127.0.0.1", "127.0.0.3"], contexts[1])
    assert "not this run's dispatcher" in caught.value.errors["127.0.0.1"]


def test_the_time_limit_covers_a_name_server_that_hangs(layout, monkeypatch):
    over = threading.Event()
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: over.wait() and [])
    with pytest.raises(tls.Unreachable, match="localhost: no answer within"):
        tls.dial(["localhost"], 1, tls.peer_context(layout.peer_key), 0.05)
    over.set()
