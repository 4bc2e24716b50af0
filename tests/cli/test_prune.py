import os

import pytest

from pilotage.ledger import pruning
from pilotage.rundir.blobs import BlobStore
from pilotage.rundir.layout import Layout
from tests.support.waiting import wait_until

SCRIPT = """
    import os, sys, pilotage

    def make(n, table):
        with open("ran", "a") as log:
            log.write("x")
        print("version {version}" * 100)
        return bytes([n + 100, {version}]) * 250_000

    with pilotage.Executor(run="run") as pool:
        table = pool.share(bytes([{version}]) * 500_000)
        made = [pool.submit(make, n, table) for n in range(2)]
        {middle}
        assert [pool.submit(len, each).result() for each in made] == [500_000] * 2
"""


def ran(local, version, *arguments, middle="", code=0):
    """How many times `make` ran."""
    log = local.write("ran", "")
    done = local.python(SCRIPT.format(version=version, middle=middle), *arguments)
    assert done.returncode == code, done.stderr
    wait_until(lambda: not local.processes())
    return len(log.read_text())


def stored(local):
    """In units of the script's large values."""
    return sum(path.stat().st_size for path in (local.folder / "run/blobs").iterdir()) // 500_000


def prune(local, *flags):
    return local.pilotage("prune", "run", *flags, check=True).stdout


@pytest.mark.slow
def test_only_what_the_script_no_longer_asks_for_goes(local):
    assert (ran(local, 1), ran(local, 2), stored(local)) == (2, 2, 6)

    assert prune(local, "--dry-run").startswith("Would remove 1.43") and stored(local) == 6
    assert "with 4 jobs" in prune(local) and stored(local) == 3

    assert not (local.folder / "run/hold/1/output").exists()
    assert "version 2" in local.pilotage("logs", "run", check=True).stdout
    assert '"done": 4' in local.pilotage("status", "run", "--json").stdout[:200]
    assert prune(local) == "Removed 0 bytes.\n"
    assert (ran(local, 2), ran(local, 1)) == (0, 2)


@pytest.mark.slow
def test_a_start_that_crashed_or_had_other_arguments_loses_nobody_a_result(local):
    ran(local, 1)
    ran(local, 2, "--other")
    ran(local, 3, middle="raise ValueError", code=1)

    prune(local)

    assert (ran(local, 1), ran(local, 2, "--other"), ran(local, 3)) == (0, 0, 0)


@pytest.mark.slow
def test_a_live_run_is_left_whole(local):
    ran(local, 1)
    ran(local, 2)
    pause = "made[1].exception(); open('up', 'w'); input()"
    live = local.popen(*local.script(SCRIPT.format(version=1, middle=pause)), stdin=-1)
    wait_until((local.folder / "up").exists)

    assert "in use" in prune(local) and stored(local) == 6

    live.communicate("\n")
    assert live.returncode == 0


def test_a_blob_that_a_starting_script_takes_at_the_last_moment_stays(local, monkeypatch):
    ran(local, 1)
    layout = Layout(str(local.folder / "run"))
    store = BlobStore(layout.blobs)
    taken, left = store.put(b"taken"), store.put(b"left")
    for digest in (taken, left):
        os.utime(store.path(digest), (0, 0))
    mine = local.write("run/superseded/1.1/notes.txt", "edited by hand")
    dropped = local.write("run/superseded/dropped-20200101-000000-ab/lane.bam", "old")
    os.utime(dropped, (0, 0))
    acquire = pruning.hold.acquire
    monkeypatch.setattr(pruning.hold, "acquire", lambda *a: store.put(b"taken") and acquire(*a))

    assert pruning.prune(layout, dry_run=False).set_aside == len("edited by hand")

    assert store.has(taken) and not store.has(left) and mine.exists() and not dropped.exists()


@pytest.mark.slow
def test_the_jobs_that_a_kept_job_submitted_stay(local):
    script = """
        import pilotage
        def chain(n):
            return pilotage.context().submit(chain, n - 1) if n else bytes(500_000)
        with pilotage.Executor(run="run") as pool:
            assert len(pool.submit(chain, 3).result()) == 500_000
    """
    local.python(script, check=True)
    wait_until(lambda: not local.processes())

    assert prune(local) == "Removed 0 bytes.\n"
