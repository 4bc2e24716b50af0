"""Real full and read-only file systems, in a mount namespace of the test's own."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from pilotage.base.errors import DataError
from pilotage.ledger import directory, hold
from pilotage.ledger.errors import LedgerError
from pilotage.ledger.reader import Reader
from pilotage.rundir import holder
from pilotage.wire.messages import Output
from tests.ledger.helpers import jobs


def fill_up(disk):
    layout = directory.create(disk / "run").layout
    first = hold.acquire(layout, 600)
    ledger = first.open_ledger()
    ledger.write(jobs([1]))
    ledger.commit()
    with suppress(OSError):
        (disk / "filler").write_bytes(bytes(2**23))

    with pytest.raises(LedgerError, match="make room"):
        ledger.write(jobs(range(2, 1000)))
        ledger.commit()
    with pytest.raises(LedgerError):
        ledger.add_output(Output(1, 1, 1, 0, b"x"))
    counter = holder.read(layout).counter
    first.publish([], 0)
    assert first.held() and holder.read(layout).counter > counter
    first.release()
    assert holder.read(layout).released
    with pytest.raises(LedgerError, match="make room"):
        hold.acquire(layout, 600)
    with Reader(layout) as reader:
        assert reader.query("status")["jobs"]["waiting"] == 1

    (disk / "filler").unlink()
    assert [row.id for row in hold.acquire(layout, 600).open_ledger().snapshot().jobs] == [1]


def turn_read_only(disk):
    layout = directory.create(disk / "run").layout
    first = hold.acquire(layout, 600)
    first.open_ledger().write(jobs([1]))
    first.open_ledger().commit()
    subprocess.run(["cp", "-a", layout.root, disk / "crashed"], check=True)
    first.release()
    subprocess.run(["mount", "-o", "remount,bind,ro", disk], check=True)
    for name in ("run", "crashed"):
        with Reader(directory.find(disk / name).layout) as reader:
            assert reader.query("status")["jobs"]["waiting"] == 1
    with pytest.raises(DataError, match="Read-only"):
        hold.acquire(layout, 600)


@pytest.mark.parametrize("story", [fill_up, turn_read_only])
def test_nothing_committed_is_lost_when_disks(story, tmp_path):
    unshare = ["unshare", "-m" if os.getuid() == 0 else "-rm"]
    mount = 'mount -t tmpfs -o size=4m tmpfs "$0" && exec "$@"'
    private = [*unshare, "sh", "-c", mount, tmp_path]
    if subprocess.run([*private, "true"], capture_output=True).returncode:
        pytest.skip("cannot mount a file system here")
    script = [sys.executable, "-m", "tests.ledger.test_disks", story.__name__, tmp_path]
    subprocess.run([*private, *script], cwd=Path(__file__).parents[2], check=True)


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
