import os
import select
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from pilotage.ledger import directory
from pilotage.wire import tls
from pilotage.wire.channel import Closed, TlsChannel
from pilotage.wire.frames import encode
from pilotage.wire.messages import Chunk, Heartbeat, Notice


@pytest.fixture
def pair(tmp_path):
    """A channel, and the socket at its other end."""
    layout = directory.create(tmp_path / "run").layout
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        port, context = listener.getsockname()[1], tls.peer_context(layout.peer_key)
        dialled = pool.submit(tls.dial, ["127.0.0.1"], port, context, 60)
        far = tls.server_context(layout).wrap_socket(listener.accept()[0], server_side=True)
    with closing(dialled.result()[0]) as near, far:
        yield near, far


def receive(channel, count, sender=None):
    found = []
    while len(found) < count:
        if sender is None or sender.flush():
            select.select([channel], [], [])
        found += channel.receive()
    return found


def test_more_than_the_socket_holds_arrives_whole_and_an_urgent_message_overtakes(pair):
    near, far = pair[0], TlsChannel(pair[1])
    sent = [Chunk("", n, 0, os.urandom(3_000_000)) for n in range(4)]
    sent += [Notice(str(n)) for n in range(3000)]
    for message in sent:
        near.send(message)
    assert not near.flush()
    near.send(Heartbeat(1.0), urgent=True)
    assert receive(far, len(sent) + 1, near) == [sent[0], Heartbeat(1.0), *sent[1:]]
    assert near.backlog == 0


@pytest.mark.parametrize(("ending", "why"), [(b"", "hung up"), (b"\xff" * 8, "over 64 MiB")])
def test_the_last_messages_are_delivered_before_the_end(ending, why, pair):
    near, far = pair
    far.sendall(encode(Notice("last")) + ending)
    far.close()
    assert receive(near, 1) == [Notice("last")]
    with pytest.raises(Closed, match=why):
        receive(near, 1)


def test_a_bad_frame_ends_a_connection_that_is_still_open(pair):
    near, far = pair
    far.sendall(encode(Notice("last")) + b"\xff" * 8)
    with pytest.raises(Closed, match="over 64 MiB"):
        receive(near, 2)


def test_writing_to_a_peer_that_has_gone_raises_closed(pair):
    near, far = pair
    far.close()
    with pytest.raises(Closed):
        while True:
            near.send(Notice("anyone?"))
            near.flush()
