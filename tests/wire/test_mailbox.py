import os
import random
from pathlib import Path

import pytest

from pilotage.rundir.layout import Layout
from pilotage.wire import mailbox
from pilotage.wire.channel import Closed
from pilotage.wire.messages import Chunk, Goodbye, Heartbeat
from tests.worker.staging.rig import tree


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(mailbox, "monotonic", clock)
    return clock


@pytest.fixture
def layout(tmp_path):
    return Layout(str(tmp_path))


@pytest.fixture
def pair(layout, clock):
    listener = mailbox.Listener(layout, 1)
    peer = mailbox.connect(layout, 1)
    return listener, peer, *listener.accept()


class LateFiles:
    """Two hosts' views of one folder. Each change reaches the other late, and in any order.

    A file may show first as empty, cut short, or with zeros for its content.
    """

    def __init__(self, views, chance):
        self.views, self.chance = views, chance
        self.known = set()
        self.changes = []

    def step(self):
        for here, there in (self.views, self.views[::-1]):
            present = {path for path in here.iterdir() if not path.name.startswith(".")}
            for path in sorted(present - self.known):
                data = path.read_bytes()
                cut = self.chance.randrange(len(data))
                states = [b"", data[:cut], data[:cut].ljust(len(data), b"\0"), bytes(len(data))]
                early = [state for state in self.chance.sample(states, 2) if state != data]
                self.changes.append((there / path.name, [*early, data]))
                self.known.add(path)
            for path in sorted(p for p in self.known - present if p.parent == here):
                self.changes.append((there / path.name, [None]))
                self.known.remove(path)
        for path, states in self.changes:
            if self.chance.random() < 0.3:
                state = states.pop(0)
                if state is None:
                    path.unlink()
                    self.known.remove(path)
                else:
                    path.write_bytes(state)
                    self.known.add(path)
        self.changes = [change for change in self.changes if change[1]]


@pytest.mark.parametrize("seed", range(5))
def test_messages_arrive_whole_and_in_order_when_files_become_visible_late(
    tmp_path, clock, monkeypatch, seed
):
    monkeypatch.setattr(mailbox, "_PART_SIZE", 500)
    chance = random.Random(seed)
    node, login = Layout(str(tmp_path / "node")), Layout(str(tmp_path / "login"))
    listener = mailbox.Listener(login, 1)
    os.makedirs(Path(node.mail, "1"))
    peer = mailbox.connect(node, 1)
    (folder,) = Path(node.mail, "1").iterdir()
    Path(login.mail, "1", folder.name).mkdir()
    ends = [peer, *listener.accept()]
    late = LateFiles([folder, Path(login.mail, "1", folder.name)], chance)
    sent = [
        [Chunk("d", n, 0, chance.randbytes(chance.randrange(1500))) for n in range(25)]
        for _ in ends
    ]
    got = [[], []]

    for turn in range(2000):
        for side, end in enumerate(ends):
            if turn < 25:
                end.send(sent[side][turn])
            end.flush()
            got[1 - side] += end.receive()
        late.step()
        clock.now += 1
        if got == sent:
            break
    assert got == sent

    peer.send(Goodbye("done"))
    peer.close()
    last = []
    with pytest.raises(Closed, match="hung up"):
        for _ in range(2000):
            late.step()
            clock.now += 1
            last += ends[1].receive()
    assert last == [Goodbye("done")]


def test_a_reader_that_stalls_bounds_the_disk_and_a_heartbeat_still_overtakes(pair, layout, clock):
    _, peer, served = pair
    for n in range(30):
        peer.send(Chunk("d", n, 0, bytes(2**20)))
    for _ in range(5):
        clock.now += 1
        assert not peer.flush()
    assert sum(map(len, tree(layout.mail).values())) < 9 * 2**20
    peer.send(Heartbeat(1.0), urgent=True)
    got = []
    for _ in range(5):
        clock.now += 1
        got += served.receive()
        peer.flush()
    assert (len(got), got.index(Heartbeat(1.0)), peer.backlog) == (31, 8, 0)
    assert tree(layout.mail) == {}


def test_calling_often_costs_the_file_server_little(pair, layout, clock, monkeypatch):
    listener, peer, served = pair
    looks = []
    listdir = os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: looks.append(path) or listdir(path))
    clock.now += 60
    for _ in range(1000):
        clock.now += 0.001
        assert (listener.accept(), served.receive(), served.flush()) == ([], [], True)
    assert len(looks) <= 8
    for n in range(1000):
        peer.send(Heartbeat(n))
        peer.flush()
    assert len(tree(layout.mail)) == 1


@pytest.mark.parametrize("closer", [1, 2])
def test_closing_is_seen_after_the_last_message_and_leaves_no_files(pair, layout, clock, closer):
    first, second = pair[closer], pair[3 - closer]
    for n in range(2):
        first.send(Heartbeat(n))
        first.flush()
    first.close()
    assert second.receive() == [Heartbeat(0), Heartbeat(1)]
    with pytest.raises(Closed):
        second.receive()
    second.close()
    assert os.listdir(Path(layout.mail, "1")) == []


def test_the_files_of_a_peer_that_vanished_are_cleared_and_not_accepted_again(pair, layout, clock):
    listener, _, served = pair
    served.close()
    for _ in range(3):
        clock.now += 100
        assert listener.accept() == []
    assert os.listdir(Path(layout.mail, "1")) == []


def test_a_closed_listener_hangs_up_on_everyone(pair, layout):
    listener, peer, _ = pair
    waiting = mailbox.connect(layout, 1)
    listener.close()
    for channel in (peer, waiting):
        with pytest.raises(Closed):
            channel.receive()
    with pytest.raises(ConnectionRefusedError):
        mailbox.connect(layout, 1)


def test_a_successor_ends_the_connections_of_a_dead_dispatcher(pair, layout):
    mailbox.Listener(layout, 2)
    with pytest.raises(Closed):
        pair[1].receive()
    with pytest.raises(FileNotFoundError):
        mailbox.connect(layout, 1)


def test_other_users_cannot_enter_the_mail_folder(pair, layout):
    assert os.stat(layout.mail).st_mode & 0o077 == 0
