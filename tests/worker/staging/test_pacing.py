from pilotage.dispatch.effects.pacing import Pacer
from pilotage.rundir.blobs import CHUNK


class Connection:
    def __init__(self):
        self.backlog = self.chunks = 0

    def take(self, chunk):
        self.backlog += CHUNK + 100
        self.chunks += 1


def ask(connections, chunks):
    pacer, reads = Pacer(), []
    for connection in connections:
        for _ in range(chunks):
            pacer.add(connection, reads.append, connection.take)
    return pacer, reads


def turn(pacer, reads, flushing):
    pacer.serve()
    started = len(reads)
    while reads:
        reads.pop()("chunk")
    for connection in flushing:
        connection.backlog = 0
    return started


def test_a_crowd_is_served_in_turns_a_few_chunks_at_a_time():
    crowd = [Connection() for _ in range(100)]
    pacer, reads = ask(crowd, 3)

    assert [turn(pacer, reads, crowd) for _ in range(25)] == [4] * 25
    assert {connection.chunks for connection in crowd} == {1}
    while turn(pacer, reads, crowd):
        pass
    assert {connection.chunks for connection in crowd} == {3}


def test_stalled_connections_keep_two_chunks_at_most_and_hold_up_no_other():
    *stalled, well = connections = [Connection() for _ in range(10)]
    pacer, reads = ask(connections, 8)

    while turn(pacer, reads, [well]):
        pass

    assert well.chunks == 8
    assert max(connection.chunks for connection in stalled) <= 2


def test_nothing_is_read_for_a_closed_connection():
    connection = Connection()
    pacer, reads = ask([connection], 2)

    pacer.forget(connection)

    assert turn(pacer, reads, [connection]) == 0
