import errno
import os
import select
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import pytest

from pilotage.ledger import copies, hold, queries, reader
from pilotage.ledger.errors import LedgerError
from pilotage.ledger.reader import Reader
from pilotage.wire import tls
from pilotage.wire.channel import Closed, TlsChannel
from pilotage.wire.messages import Answer, ClientHello, Query, Welcome
from tests.ledger.helpers import jobs, until


@pytest.fixture
def reading(layout):
    with Reader(layout) as opened:
        yield opened


def waiting(reading):
    return reading.query("status")["jobs"]["waiting"]


def contents(layout):
    return {path: path.is_file() and path.read_bytes() for path in Path(layout.root).rglob("*")}


def test_a_run_that_nobody_has_held_is_empty(reading):
    assert (waiting(reading), list(reading.items("jobs")), reading.dispatcher()) == (0, [], None)


def test_a_live_holder_is_asked_as_an_observer(layout, held, ledger, reading, monkeypatch):
    monkeypatch.setattr(reader, "_PATIENCE", 60)
    ledger.write(jobs([1, 2, 3]))  # Not committed, so that only the holder can know.
    hellos = []

    def answer(message):
        if isinstance(message, ClientHello):
            hellos.append(message.observer)
            return Welcome(1)
        if isinstance(message, Query):
            return Answer(message.request, ledger.query(message.name, message.arguments))
        return message

    def serve():
        secured = tls.server_context(layout).wrap_socket(listener.accept()[0], server_side=True)
        with closing(TlsChannel(secured)) as channel, suppress(Closed):
            while select.select([channel], [], []):
                for message in channel.receive():
                    channel.send(answer(message))
                    channel.flush()

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool, reading:
        pool.submit(serve)
        held.publish([], listener.getsockname()[1])
        assert [job["id"] for job in reading.items("jobs", limit=2)] == [1, 2, 3]
        assert reading.dispatcher() == {
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "epoch": 1,
        }
    assert hellos == [True]


def test_a_holder_that_does_not_answer_is_read_around_and_still_named(
    held, ledger, reading, monkeypatch
):
    monkeypatch.setattr(reader, "_PATIENCE", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        held.publish([], silent.getsockname()[1])
        ledger.write(jobs([1]))
        ledger.commit()
        ledger.write(jobs([2]))
        assert waiting(reading) == 1
        ledger.commit()
        until(lambda: waiting(reading) == 2)
        assert until(reading.dispatcher)["pid"] == os.getpid()


@pytest.mark.parametrize("end", ["freeze", "crash"])
def test_a_run_is_read_without_a_trace_after_its_holders(end, layout, contender, reading):
    first = contender()
    first.ask("acquire 4")
    first.ask("commit 1")
    getattr(first, end)()
    before = contents(layout)
    assert (waiting(reading), reading.dispatcher()) == (1, None)
    reading.close()
    assert contents(layout) == before


def test_a_closed_ledger_is_not_copied(layout, held, ledger, reading, monkeypatch):
    ledger.write(jobs([1]))
    ledger.commit()
    held.release()
    before = contents(layout)
    monkeypatch.delattr(copies, "copy")
    assert waiting(reading) == 1
    assert contents(layout) == before


def test_an_answer_is_dropped_if_a_holder_came_while_it_was_read(
    layout, held, ledger, reading, monkeypatch
):
    held.release()
    run = queries.run

    def run_while_a_holder_comes(*arguments):
        monkeypatch.undo()
        stale = run(*arguments)
        second = hold.acquire(layout, 600)
        second.open_ledger().write(jobs([1]))
        second.open_ledger().commit()
        second.release()
        return stale

    monkeypatch.setattr(queries, "run", run_while_a_holder_comes)
    assert waiting(reading) == 1


def test_a_copy_is_dropped_if_the_wal_started_over_meanwhile(ledger, reading, monkeypatch):
    ledger.write(jobs([1]))
    ledger.commit()
    copy = shutil.copyfile

    def copy_then_checkpoint(source, target):
        monkeypatch.undo()
        copy(source, target)
        for job in (2, 3):
            ledger.write(jobs([job], payload=bytes(5_000_000)))
            ledger.commit()

    monkeypatch.setattr(shutil, "copyfile", copy_then_checkpoint)
    assert [job["id"] for job in reading.items("jobs")] == [1, 2, 3]


def test_a_file_that_another_host_removes_while_it_is_open_is_looked_for_again(
    layout, ledger, reading, monkeypatch
):
    ledger.write(jobs([1, 2]))
    ledger.commit()
    fstat, errors = os.fstat, []

    def stale_at_first(descriptor):
        if errors and os.readlink(f"/proc/self/fd/{descriptor}").startswith(layout.root):
            raise errors.pop()
        return fstat(descriptor)

    monkeypatch.setattr(os, "fstat", stale_at_first)
    errors += [OSError(errno.ESTALE, "Stale file handle")] * 2
    assert waiting(reading) == 2
    errors += [OSError(errno.ESTALE, "Stale file handle")] * 100
    with pytest.raises(LedgerError, match="Stale file handle"):
        waiting(reading)
    errors.clear()


def test_copies_of_a_busy_ledger_are_whole(layout, contender):
    first = contender()
    first.ask("acquire 600")
    first.tell("churn")
    for _ in range(12):
        committed = int(first.hear())
        with Reader(layout) as reading:
            status = reading.query("status")
        assert status["jobs"]["waiting"] == status["last_job"] >= committed
