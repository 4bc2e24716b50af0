import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pilotage.ledger import copies, directory, hold, timing
from pilotage.ledger.errors import LedgerError
from pilotage.rundir import holder
from pilotage.rundir.holder import Holder
from tests.ledger.helpers import jobs, ledgers, until

LONG = 600  # A test that waited for this period would time out.


def rewrite(layout, **fields):
    record = holder.read(layout)
    Path(holder.record_path(layout, record.epoch)).write_bytes(
        holder.encode(record._replace(**fields))
    )


def strand(layout, process):
    """Kill the holder, and make it look as if that happened on another host."""
    process.crash()
    rewrite(layout, host="elsewhere", period=0.1)


def inherit(layout):
    taken = hold.acquire(layout, LONG)
    try:
        return taken.epoch, [row.id for row in taken.open_ledger().snapshot().jobs]
    finally:
        taken.release()


def race(racers):
    assert [racer.ask("ready") for racer in racers] == ["ok"] * len(racers)
    for racer in racers:
        racer.tell(f"acquire {LONG}")
    answers = [racer.hear() for racer in racers]
    assert answers.count("None") == len(racers) - 1
    return next((r, int(a)) for r, a in zip(racers, answers, strict=True) if a != "None")


def test_one_of_eight_racers_wins_and_one_of_the_rest_succeeds_it(contender):
    racers = [contender() for _ in range(8)]
    winner, epoch = race(racers)
    assert epoch == 1
    winner.crash()
    racers.remove(winner)
    assert race(racers)[1] == 2


LOCKS = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
enum { F_GETLK = 5, F_SETLK, F_SETLKW };
int flock(int fd, int operation) { errno = ENOLCK; return ANSWER; }
#define WRAP(name) int name(int fd, int command, void *argument) { \\
    if (command == F_SETLK || command == F_SETLKW || command == F_GETLK) return flock(fd, 0); \\
    return ((int (*)(int, int, void *)) dlsym(RTLD_NEXT, #name))(fd, command, argument); }
WRAP(fcntl) WRAP(fcntl64)
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.parametrize("answer", [-1, 0], ids=["fail", "exclude nobody"])
def test_the_hold_and_the_ledger_work_where_file_locks(answer, layout, contender, tmp_path):
    library = str(tmp_path / "locks.so")
    build = ["cc", "-shared", "-fPIC", f"-DANSWER={answer}", "-o", library, "-xc", "-", "-ldl"]
    subprocess.run(build, input=LOCKS, text=True, check=True)
    winner, _ = race([contender(env=os.environ | {"LD_PRELOAD": library}) for _ in range(3)])
    assert library in Path(f"/proc/{winner.pid}/maps").read_text()
    assert winner.ask("commit 1") == "ok"
    winner.crash()
    assert inherit(layout) == (2, [1])


@pytest.mark.parametrize("end", ["release", "kill", "zombie", "pid reused"])
def test_a_holder_that_has_ended_is_succeeded_at_once_and_in_place(end, layout, contender):
    first = contender()
    first.ask(f"acquire {LONG}")
    first.ask("commit 1")
    first.ask("write 2")
    if end == "release":
        first.ask("release")
    elif end == "zombie":
        first.kill()
    else:
        first.crash()
    if end == "pid reused":
        rewrite(layout, pid=os.getppid())
    until(lambda: holder.read(layout).ended)
    assert inherit(layout) == (2, [1])
    assert ledgers(layout) == [1]


def test_a_holder_that_died_before_it_published_or_opened_anything_is_succeeded(layout, contender):
    first = contender()
    first.ask(f"acquire {LONG}")
    first.crash()
    assert holder.read(layout).port == 0
    os.mkdir(holder.folder(layout, 2))  # Another died before it had taken the epoch.
    assert inherit(layout) == (2, [])


@pytest.mark.parametrize("field", ["host", "boot", "processes"])
def test_death_is_not_provable_from_another(field, layout, contender):
    first = contender()
    first.ask(f"acquire {LONG}")
    first.crash()
    assert holder.read(layout).dead
    assert not holder.read(layout)._replace(**{field: "other"}).dead


def test_a_frozen_holder_is_waited_for_by_its_own_period_and_harms_nothing(layout, contender):
    first = contender()
    first.ask("acquire 4")
    assert first.ask("commit 1") == "ok"
    first.freeze()
    began = time.monotonic()
    second = hold.acquire(layout, LONG)
    assert time.monotonic() - began >= 4
    second.open_ledger().write(jobs([2]))
    second.open_ledger().commit()

    first.tell("held")
    first.wake()
    assert first.hear() == "False"
    assert first.ask("commit 3") == first.ask("release") == "ok"

    assert second.held()
    second.release()
    assert inherit(layout) == (3, [1, 2])
    assert ledgers(layout) == [2]


def test_a_crash_in_mid_copy_loses_nothing_and_leaves_no_copy_behind(layout, contender):
    first, second = contender(), contender()
    first.ask(f"acquire {LONG}")
    first.ask("commit 1")
    strand(layout, first)
    assert second.ask(f"acquire {LONG}") == "2"
    second.tell("die-in-mid-copy")
    second.wait()
    assert ledgers(layout) == [1, 2]
    # The second is provably dead, but the first still is not: its file may not be reused.
    assert inherit(layout) == (3, [1])
    assert ledgers(layout) == [3]


def test_a_release_vouches_for_a_death_that_this_host_cannot_prove(layout, contender):
    first = contender()
    first.ask(f"acquire {LONG}")
    first.ask("commit 1")
    first.crash()
    inherit(layout)
    Path(holder.record_path(layout, 1)).write_bytes(holder.encode(Holder(1, "elsewhere")))
    assert inherit(layout) == (3, [1])
    assert ledgers(layout) == [1]


def test_a_checkpoint_in_mid_copy_loses_no_commit(layout, contender, monkeypatch):
    first = contender()
    first.ask(f"acquire {LONG}")
    first.ask("commit 1")
    first.freeze()
    rewrite(layout, period=0.1)
    copy = shutil.copyfile

    def copy_then_checkpoint(source, target):
        copy(source, target)
        monkeypatch.undo()
        first.wake()
        first.ask("release")

    monkeypatch.setattr(shutil, "copyfile", copy_then_checkpoint)
    assert inherit(layout) == (2, [1])
    assert not os.path.exists(copies.path(layout, 1))


def test_a_holder_publishes_its_address_and_keeps_renewing(layout, held):
    held.publish(["10.0.0.1", "login1"], 5000)
    seen = holder.read(layout)
    assert (seen.pid, seen.addresses, seen.port) == (os.getpid(), ("10.0.0.1", "login1"), 5000)
    assert seen.here and not seen._replace(network="other").here
    assert hold.acquire(layout, LONG) is None
    assert holder.read(layout).counter > seen.counter


@pytest.mark.parametrize("event", ["successor", "suspension", "run replaced"])
def test_a_hold_is_over_for_good_after_a(event, layout, held, monkeypatch):
    if event == "successor":
        os.mkdir(holder.folder(layout, 2))
        Path(holder.record_path(layout, 2)).write_bytes(holder.encode(Holder(2)))
    elif event == "suspension":
        later = timing.now() + LONG / 2
        monkeypatch.setattr(timing, "now", lambda: later)
    else:
        os.rename(layout.root, layout.root + ".old")
        directory.create(layout.root)
    held.publish([], 1)
    monkeypatch.undo()
    assert not held.held()
    with pytest.raises(LedgerError, match="lapsed"):
        held.open_ledger()


def test_a_torn_record_reads_as_a_stranger_and_never_as_a_vacancy(layout, held):
    held.release()
    path = Path(holder.record_path(layout, 1))
    path.write_bytes(path.read_bytes().replace(b'"counter": ', b'"counter":1'))
    assert holder.read(layout) == Holder(1)
    assert not holder.read(layout).ended


def test_a_record_keeps_its_size_however_many_addresses_there_are():
    record = holder.encode(Holder(1, addresses=tuple(f"fd00::{n:x}" for n in range(2000))))
    assert len(record) == holder.RECORD_SIZE
    assert holder.decode(record).addresses[0] == "fd00::0"


@given(st.lists(st.tuples(*[st.floats(0, 20)] * 3), max_size=6), st.floats(0.6, 1.6))
def test_a_holder_has_stopped_by_the_time_that_a_challenger_may_take_over(renewals, drift):
    tenure, now = timing.HoldTimer(30, 0), 0.0
    record, shown = Holder(1, period=30), 0.0
    for pause, until_shown, until_ended in renewals:
        began = now + pause
        now = began + until_shown + until_ended
        vigil = timing.HolderWatch(record, shown * drift)
        lapsed = vigil.judge(record, (began + until_shown) * drift) == "lapsed"
        tenure.renewed(began, now)
        assert not (lapsed and tenure.held(now))
        record, shown = record._replace(counter=record.counter + 1), began + until_shown
        assert vigil.judge(record, now * drift) == "alive"
    assert not tenure.held(max(now, shown + 30 / drift))
