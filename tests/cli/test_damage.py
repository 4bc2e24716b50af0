"""A damaged run, or a spent limit, is reported as what it is."""

import errno
import shutil
import threading

import pytest

from pilotage import cli
from pilotage.base.errors import DataError
from pilotage.ledger import directory, hold
from pilotage.ledger.reader import Reader
from pilotage.wire.messages import Output
from tests.ledger.helpers import jobs
from tests.support.waiting import wait_until


@pytest.fixture
def layout(tmp_path):
    layout = directory.create(tmp_path / "run").layout
    held = hold.acquire(layout, 600)
    ledger = held.open_ledger()
    ledger.write(jobs([1], "done"))
    ledger.add_output(Output(1, 1, 1, 0, b"x" * 1000))
    ledger.commit()
    held.release()
    (tmp_path / "run/allocations/1").mkdir()
    return layout


def damage(path, size):
    if size is not None:
        path.write_bytes(path.read_bytes()[:size])
    elif path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()


@pytest.mark.parametrize(
    ("part", "size"),
    [
        ("hold/1/ledger.sqlite", 0),
        ("hold/1/ledger.sqlite", 4096),
        ("hold/1/ledger.sqlite", 10_000),
        ("hold/1/ledger.sqlite", None),
        ("hold/1/sealed", 0),
        ("hold/1/sealed", None),
        ("hold/1", None),
        ("hold", None),
    ],
)
def test_a_lost_ledger_is_neither_read_nor_replaced_as_an_empty_one(layout, tmp_path, part, size):
    damage(tmp_path / "run" / part, size)
    with pytest.raises(DataError, match="damaged"), Reader(layout) as reader:
        reader.query("status")
    with pytest.raises(DataError, match="damaged"):
        held = hold.acquire(layout, 600)
        try:
            held.open_ledger().snapshot()
        finally:
            held.release()


@pytest.mark.parametrize("size", [0, 500, None])
def test_lost_output_is_named_and_the_jobs_can_still_be_read(layout, tmp_path, size):
    damage(tmp_path / "run/hold/1/output", size)
    with Reader(layout) as reader:
        with pytest.raises(DataError, match=r"damaged: .*hold/1/output"):
            reader.query("output", job=1)
        assert reader.query("status")["jobs"]["done"] == 1


def test_git_leaves_a_run_out(layout, local):
    local.write("mine.txt", "")
    local.run("sh", "-c", "git init -q . && git add -A", check=True)
    assert local.run("git", "ls-files").stdout == "mine.txt\n"


def test_jobs_run_with_every_standard_stream_closed(local):
    local.write("list", "touch ran")
    local.run("sh", "-c", "pilotage run list <&- >&- 2>&-", check=True)
    assert (local.folder / "ran").exists()


@pytest.mark.slow
def test_a_run_that_is_deleted_while_it_works_says_so_and_stays_deleted(local):
    local.write("list", "touch started; until [ -e go ]; do sleep 0.1; done")
    local.write("site.toml", '[worker]\nlease = "6s"\n[allocation]\nidle = "1s"')
    first = local.popen("pilotage", "run", "list", "--run", "run", "--site", "site.toml")
    wait_until((local.folder / "started").exists)
    shutil.rmtree(local.folder / "run")
    said = first.communicate(timeout=60)[1]
    assert first.returncode == 65 and "was deleted" in said and "Nothing is lost" not in said
    (local.folder / "go").touch()
    wait_until(lambda: not local.processes(), 60)
    assert not (local.folder / "run").exists()


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        (RuntimeError("can't start new thread"), "ulimit -u"),
        (OSError(errno.EMFILE, "Too many open files"), "ulimit -n"),
    ],
)
def test_a_spent_limit_is_named(layout, monkeypatch, capsys, error, advice):
    def start(_):
        raise error

    monkeypatch.setattr(threading.Thread, "start", start)
    monkeypatch.setattr("sys.argv", ["pilotage", "cancel", layout.root])
    with pytest.raises(SystemExit, match="75"):
        cli.main()
    assert advice in capsys.readouterr().err
