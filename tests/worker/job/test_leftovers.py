"""A command is done when all that it started is done."""

import gzip
import json
import subprocess
import sys

import pytest

from pilotage.wire import messages as m
from pilotage.worker.job import leftovers
from pilotage.worker.job.leftovers import GIVE_UP, STOP, WAIT, Usage, Watch
from tests.worker.scripted import alive

IMPATIENT = """
import json, os, sys
from pilotage.rundir.blobs import BlobStore
from pilotage.base import system
from pilotage.worker.job import commands, leftovers, pipes
leftovers.IDLE, commands._LOOK = 1.0, 0.2
system.adopt_orphans()
payload = json.dumps({"command": sys.argv[1]}).encode()
task = pipes.Task(1, 1, payload, {"declared": sys.argv[2:]})
verdict, _, detail = commands.Shell(0, int).run(task, False, os.getcwd(), BlobStore("."))
print(json.dumps([verdict, (detail or {}).get("summary")]))
"""


def impatiently(folder, command, *outputs):
    """Run a command as a job process does, but call a second without work idle."""
    arguments = [sys.executable, "-c", IMPATIENT, command, *outputs]
    done = subprocess.run(arguments, cwd=folder, capture_output=True, text=True, check=True)
    return *json.loads(done.stdout), done.stderr


def test_what_a_command_leaves_running_finishes_before_its_result(node):
    command = "seq 100000 > >(sleep .2; gzip > out.gz); (setsid sleep .3; echo late) &"
    assert node.value(node.shell(command, capture=True)).stdout == "late\n"
    assert gzip.decompress((node.folder / "out.gz").read_bytes()).endswith(b"\n100000\n")


@pytest.mark.parametrize(
    ("command", "verdict"),
    [
        ("(sleep .3; exit 3) &", m.FAILED),
        ("seq 9 > >(sleep .3; cat > absent/out)", m.FAILED),
        ("seq 9 > >(sleep .3; grep none)", m.DONE),
        ("sleep 600 & sleep .1; kill $!", m.DONE),
        ("sleep 600 & exit 4", m.FAILED),
    ],
)
def test_a_background_process_that_fails_fails_the_job(node, command, verdict):
    assert node.result(node.shell(command)).verdict == verdict


def test_an_idle_server_is_stopped_and_the_log_says_so(tmp_path):
    verdict, _, log = impatiently(tmp_path, "setsid sleep 900 > log & echo $! > pid", "pid")
    assert verdict == m.DONE and "stopping sleep: idle for 1 s" in log
    assert not alive(int((tmp_path / "pid").read_text()))


def test_a_background_shell_that_sleeps_before_its_work_is_not_idle(tmp_path):
    assert impatiently(tmp_path, "(sleep 2.5; echo late > out) &")[0] == m.DONE
    assert (tmp_path / "out").read_text() == "late\n"


@pytest.mark.parametrize(
    ("command", "why"),
    [("sleep 900 > a.txt &", "'*.txt' still open"), ("seq 9 > >(sleep 900; cat)", "input still")],
)
def test_stopping_unfinished_work_fails_the_job(tmp_path, command, why):
    verdict, summary, _ = impatiently(tmp_path, command, "*.txt")
    assert verdict == m.FAILED and why in summary


@pytest.mark.parametrize(
    ("each_second", "action", "when"),
    [
        (Usage(0.01, 3000, 0), STOP, leftovers.IDLE),
        (Usage(0.0, 0, 20), GIVE_UP, leftovers.SLOW),
        (Usage(0.5, 0, 0), WAIT, None),
        (Usage(0.0, 10**5, 0), WAIT, None),
    ],
)
def test_the_wait_lasts_as_long_as_there_is_work(each_second, action, when):
    watch = Watch(0, Usage(0, 0, 0))
    looks = ((watch.look(t, Usage(*(t * n for n in each_second))), t) for t in range(1, 2000))
    assert next((look for look in looks if look[0] != WAIT), (WAIT, None)) == (action, when)
