"""A run whose disk fills up, and writes that a crash tore."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest

from tests.faults.trial import is_alive

pytestmark = pytest.mark.slow


class Disk:
    def __init__(self, folder):
        self._filler = folder / "filler"

    def fill(self):
        with self._filler.open("ab", buffering=0) as filler, contextlib.suppress(OSError):
            while True:
                filler.write(bytes(2**16))

    def make_room(self):
        self._filler.unlink()


@pytest.fixture
def disk(here):
    """A small file system under the run directory alone."""
    folder = here.folder / "disk"
    folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "none", folder]).returncode:
        pytest.skip("mounting a small disk needs root")
    (folder / "run").mkdir()
    (here.folder / here.run).symlink_to(folder / "run")
    yield Disk(folder)
    subprocess.run(["umount", "--lazy", folder], check=True)


def assert_clear(said):
    assert "make room" in said and "Traceback" not in said, said
    assert "pilotage resubmit" in said.splitlines()[-1], said


def test_a_full_disk_is_a_tempfail_and_the_run_resumes_once_there_is_room(here, disk):
    here.site(worker={"lease": "60s"})
    command = here.listed([here.jobs.command(n, "gate" * (n >= 2)) for n in range(8)])
    run = here.start(command)
    here.started(4)

    disk.fill()
    here.jobs.open()
    assert_clear(run.finish(75))
    assert "make room" in here.start(here.resubmit()).finish(75)
    assert [job["state"] for job in here.recorded("jobs")][:2] == ["done", "done"]
    disk.make_room()

    here.start(here.resubmit()).finish(0)
    here.jobs.assert_ran_once(range(8))
    here.assert_done_once(8)


def test_a_disk_that_stays_full_keeps_no_worker_and_loses_nothing_acknowledged(here, disk):
    here.site(allocation={"idle": "2s"})
    command = here.listed([here.jobs.command(n, "gate" * (n >= 2)) for n in range(6)])
    run = here.start(command)
    here.started(4)

    disk.fill()
    here.jobs.open()
    assert_clear(run.finish(75))
    here.wait(lambda: not here.runner.processes(), every=0.5)
    disk.make_room()

    here.start(here.resubmit()).finish(0)
    assert here.jobs.starts()["0"] == here.jobs.starts()["1"] == 1
    here.jobs.assert_finished_without_overlap(range(6))
    here.assert_done_once(6)


@pytest.mark.parametrize("shared", [True, False], ids=["written", "uploaded"])
def test_a_result_that_finds_no_room_is_not_the_failure_of_its_job(here, disk, shared):
    here.site(worker={"shared_filesystem": shared})
    source = """
        import pilotage, executions

        def large():
            executions.execute("large", "gate")
            return bytes(2**21)

        with pilotage.Executor("site.toml", run="run") as pool:
            assert pool.submit(large).result() == bytes(2**21)
    """
    script = here.start(here.runner.script(source))
    here.started(1)

    # The ledger still has room.
    spare = here.folder / "disk/spare"
    spare.write_bytes(bytes(2**20))
    disk.fill()
    spare.unlink()
    here.jobs.open()
    assert_clear(script.finish(75))
    assert [job["state"] for job in here.recorded("jobs")] == ["waiting"]
    disk.make_room()

    here.start(here.runner.script(source)).finish(0)
    here.jobs.assert_finished_without_overlap(["large"])
    here.assert_done_once(1)


def test_an_argument_that_finds_no_room_is_a_tempfail(here, disk):
    source = """
        import os, time, pilotage, executions

        with pilotage.Executor("site.toml", run="run") as pool:
            pool.submit(executions.execute, "small").result()
            while not os.path.exists("gate"):
                time.sleep(0.1)
            assert pool.submit(len, bytes(2**21)).result() == 2**21
    """
    script = here.start(here.runner.script(source))
    here.wait(lambda: here.jobs.ends() and here.recorded("jobs")[0]["state"] == "done", every=1)

    disk.fill()
    here.jobs.open()
    said = script.finish(75)
    assert "make room" in said and "Traceback" not in said, said
    disk.make_room()

    here.start(here.runner.script(source)).finish(0)
    here.jobs.assert_ran_once(["small"])


def test_a_run_resumes_after_a_crash_tore_its_last_writes(here):
    here.site(allocation={"idle": "1s"})
    gates = ["", "", "first", "gate"]
    run = here.start(here.listed([here.jobs.command(n, gates[n]) for n in range(4)]))
    here.started(4)
    here.wait(lambda: [job["state"] for job in here.recorded("jobs")].count("done") == 2, every=1)
    [spool] = here.wait(lambda: list(Path(here.layout.spool).iterdir()))
    dispatcher = here.dispatcher()
    run.process.kill()
    dispatcher.kill()
    here.wait(lambda: not is_alive(dispatcher.pid))
    here.jobs.open("first")
    whole = here.wait(lambda: spool.stat().st_size)
    here.jobs.open()
    here.wait(lambda: not here.runner.processes(), every=0.5)

    os.truncate(spool, whole + 20)
    [wal] = Path(here.layout.hold).glob("*/ledger.sqlite-wal")
    with wal.open("ab") as log:
        log.write(wal.read_bytes()[32:3000])  # Part of a frame, with the right salt.

    here.start(here.resubmit()).finish(0)
    assert here.jobs.starts() == {"0": 1, "1": 1, "2": 1, "3": 2}
    here.jobs.assert_finished_without_overlap(range(4))
    here.assert_done_once(4)
