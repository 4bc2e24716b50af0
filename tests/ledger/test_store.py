import os
import sqlite3
from base64 import b64decode
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from pilotage.base.errors import DataError, SiteError
from pilotage.ledger import copies, database, hold, keys, output
from pilotage.ledger.reader import Reader
from pilotage.ledger.records import AllocationRow, Changes, JobRow, SiteRow, WorkerRow
from pilotage.wire.messages import Context, Output, Spec
from tests.ledger.helpers import hello, jobs, key


@pytest.fixture
def reopen(layout, held):
    holds = [held]

    def successor():
        holds[-1].release()
        holds.append(hold.acquire(layout, 600))
        return holds[-1].open_ledger()

    yield successor
    holds[-1].release()


def test_a_successor_reads_back_all_that_is_unfinished(ledger, reopen):
    needs = {"needs": [key(1).hex(), key(2).hex(), key(2).hex()], "after": [key(3).hex()]}
    for changes in jobs([1], "done"), jobs([2]), jobs([3], "failed"), jobs([4], extra=needs):
        ledger.write(changes)
    leased = JobRow(2, "step", "leased", 3, 2, "w1", {"failures": 1})
    allocations = [
        AllocationRow(n, f"a{n}", "s", state, "7", "", "why", "", ("n1",))
        for n, state in enumerate(["running", "ended", "ended"], 1)
    ]
    silent = WorkerRow(hello("w1", "a2"), "silent", "")
    context = Context("c", "/caf\udce9", {"A": "b"}, setup=b"\0")
    ledger.write(
        Changes(
            jobs={2: leased},
            contexts=[context],
            clients={"client": 7},
            sites={"s": SiteRow("s", "{}", True, "busy", 5.0)},
            allocations={row.number: row for row in allocations},
            workers={"w1": silent, "w2": WorkerRow(hello("w2", "a3"), "gone", "")},
        )
    )
    ledger.commit()
    ledger.write(jobs([5]))

    ledger = reopen()
    snapshot = ledger.snapshot()
    assert list(snapshot.jobs) == [leased, JobRow(4, "step", "waiting", 1, 1, None, None)]
    assert (snapshot.next_job, snapshot.next_allocation) == (5, 4)
    assert (snapshot.blockers, snapshot.clients) == ({4: [2, 3]}, {"client": 7})
    assert snapshot.sites == [SiteRow("s", "{}", True, "busy", None)]
    assert (snapshot.allocations, snapshot.workers) == (allocations[:2], [silent])
    assert (ledger.context("c"), ledger.context("other")) == (context, None)
    assert ledger.spec("step") == Spec("step", "context", "step", cores=2)
    assert ledger.payloads([4, 1]) == [(b"payload", needs), (b"payload", None)]


def test_keys_are_found_before_and_after_they_are_flushed(ledger, reopen, monkeypatch):
    monkeypatch.setattr(keys, "FLUSH_AT", 700)
    for start in range(1, 1201, 400):
        ledger.write(jobs(range(start, start + 400)))
    ledger.write(jobs([5], extra={"stamp": "new", "name": "five"}, payload=b""))
    ledger.commit()
    for _ in range(2):
        found = ledger.by_keys(map(key, range(1, 1300)))
        assert {k: job.id for k, job in found.items()} == {key(n): n for n in range(1, 1201)}
        assert ledger.payloads([5]) == [(b"", found[key(5)].extra)]
        assert [ledger.query("job", {"key": key(n).hex()})["id"] for n in (5, 1200)] == [5, 1200]
        ledger = reopen()


def test_the_last_outcome_is_the_one_that_counts(ledger):
    ledger.write(jobs([1, 2], "failed", detail={"cause": "exit"}))
    ledger.write(jobs([3, 4], "cancelled", detail={"cause": "dependency"}))
    ledger.write(jobs([2], "done"))
    ledger.write(jobs([4], "cancelled"))
    assert [job.id for job in ledger.unsuccessful()] == [1, 3]
    assert [row.verdict for row in ledger.outcomes([2, 1, 2])] == ["done", "failed", "done"]
    [outcome] = ledger.outcomes([1])
    assert (outcome.detail, outcome.result) == ({"cause": "exit"}, b"result 1")


def test_text_that_is_not_unicode_does_not_break_the_ledger(ledger):
    odd = "caf\udce9'; --"
    changes = jobs([1], "failed", extra={"name": odd, "stamp": odd}, detail={"summary": odd})
    changes.facts[odd], changes.notices = odd, [("worker", odd)]
    ledger.write(changes)
    story = ledger.query("job", {"name": odd})
    assert (story["summary"], story["stamp"], story["name"]) == (odd, odd, odd)
    assert list(ledger.query("facts", {}).values()) == [odd]


def test_a_commit_of_nothing_writes_nothing(layout, ledger, monkeypatch):
    ledger.add_output(Output(1, 1, 1, 0, b"x" * 1000))
    ledger.commit()
    monkeypatch.setattr(output, "files", None)  # So that a sync of the pack would fail.
    wal = Path(copies.path(layout, 1) + copies.WAL)
    before = wal.read_bytes()
    ledger.write(Changes())
    ledger.add_output(Output(1, 1, 1, 0, b"x" * 1000))
    ledger.commit()
    monkeypatch.undo()
    assert wal.read_bytes() == before


def test_output_is_kept_once_across_repeats_and_epochs_and_outside_the_database(
    layout, ledger, reopen
):
    text = os.urandom(3_000_000)
    for start, end in [(0, 10), (0, 10), (5, 4000), (9000, 2_000_000)]:
        ledger.add_output(Output(1, 1, 2, start, text[start:end]))
    ledger.add_output(Output(1, 2, 2, 0, b"another attempt"))
    ledger.commit()
    ledger = reopen()
    ledger.add_output(Output(1, 1, 2, 0, text))

    def read(**arguments):
        piece = ledger.query("output", {"job": 1, "stream": 2, **arguments})
        return b64decode(piece["data"]), piece["next"]

    found, offset = b"", 0
    while (piece := read(attempt=1, offset=offset))[0]:
        found, offset = found + piece[0], piece[1]
    assert found == text
    assert read(attempt=1, offset=-7) == (text[-7:], len(text))
    assert read() == (b"another attempt", 15)
    assert read(stream=1) == (b"", 0)
    assert sum(pack.stat().st_size for pack in Path(layout.hold).glob("*/output")) <= len(text)
    assert os.path.getsize(copies.path(layout, 1)) < 200_000


@pytest.mark.parametrize("damage", ["cut", "garbled"])
def test_a_torn_write_loses_only_the_commit_that_it_tore(damage, layout, contender):
    first, wal = contender(), Path(copies.path(layout, 1) + copies.WAL)
    first.ask("acquire 600")
    first.ask("commit 1")
    whole = wal.stat().st_size
    first.ask("commit 2")
    first.crash()
    data = wal.read_bytes()
    wal.write_bytes(data[: whole + 5000] + (b"" if damage == "cut" else b"\xff" * len(data)))
    second = hold.acquire(layout, 600)
    assert list(second.open_ledger().by_ids([1, 2])) == [1]
    second.release()


def test_a_ledger_that_has_lost_its_latest_commits_is_refused(layout, contender):
    first = contender()
    first.ask("acquire 600")
    first.ask("commit 1")
    first.ask("release")
    second = contender()
    second.ask("acquire 600")
    second.ask("commit 2")
    second.ask("publish")
    second.crash()
    wal = Path(copies.path(layout, 1) + copies.WAL)
    saved = wal.rename(wal.with_name("saved"))

    with closing_hold(layout) as third, pytest.raises(DataError, match="sqlite-wal is missing"):
        third.open_ledger()
    saved.rename(wal)
    with closing_hold(layout) as fourth:
        assert list(fourth.open_ledger().by_ids([1, 2])) == [1, 2]


@contextmanager
def closing_hold(layout):
    held = hold.acquire(layout, 600)
    yield held
    held.release()


def test_a_newer_format_is_refused_by_holders_and_readers(layout, held, ledger, reopen):
    held.release()
    with closing(sqlite3.connect(copies.path(layout, 1))) as db:
        db.execute("PRAGMA user_version = 99")
    with Reader(layout) as reader:
        for attempt in (lambda: reader.query("status"), reopen):
            with pytest.raises(DataError, match=r"format 99.*Upgrade Pilotage"):
                attempt()


def test_an_older_format_is_migrated_once_and_only_by_a_holder(
    layout, held, ledger, reopen, monkeypatch
):
    held.release()
    before = Path(copies.path(layout, 1)).read_bytes()
    step = """INSERT INTO facts VALUES ('migrated', '"once"')"""
    monkeypatch.setattr(database, "MIGRATIONS", [*database.MIGRATIONS, step])
    with Reader(layout) as reader:
        assert reader.query("facts") == {"migrated": "once"}
    assert Path(copies.path(layout, 1)).read_bytes() == before
    assert [reopen().query("facts", {}) for _ in range(2)] == [{"migrated": "once"}] * 2


@pytest.mark.parametrize("damage", ["missing", "damaged"])
def test_a_lost_ledger_is_reported_and_never_taken_for_an_empty_one(
    damage, layout, held, ledger, reopen
):
    held.release()
    path = Path(copies.path(layout, 1))
    path.unlink() if damage == "missing" else path.write_bytes(b"not a database" * 1000)
    with Reader(layout) as reader:
        for attempt in (lambda: reader.query("status"), reopen):
            with pytest.raises(DataError, match=damage):
                attempt()


def test_an_sqlite_without_upserts_is_named_as_the_trouble(held, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 7, 17))

    with pytest.raises(SiteError, match=r"needs 3\.24 or later"):
        held.open_ledger()
