"""A run after `kill -9`. What a job had half written is not used, even if the job has gone."""

import contextlib
import os
import signal

import psutil
import pytest

from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

PIPELINE = """
    [steps.make]
    foreach = ITEMS
    run = '''
        mkdir -p "out/$item"; echo "$item" > "out/$item/part"
        [[ $item == a ]] || { echo $$ > pid; exec sleep 600; }
    '''
    outputs = ["OUTPUT"]

    [steps.join]
    run = "cat out/*/part > all"
    inputs = ["out/*/part"]
    outputs = ["all"]
"""


def start_and_kill(local):
    """Kill the dispatcher and the worker at once, when a job has written `pid`."""
    local.pilotage("run", "p.toml", "--detach", check=True)
    pid = local.folder / "pid"
    wait_until(lambda: pid.exists() and pid.read_text())
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in local.processes():
            with contextlib.suppress(psutil.Error):
                process.send_signal(number)
    wait_until(lambda: not local.processes())


def kill_and_drop(local, output):
    text = PIPELINE.replace("OUTPUT", output)
    local.write("p.toml", text.replace("ITEMS", '["b"]'))
    start_and_kill(local)
    local.write("p.toml", text.replace("ITEMS", '["a"]'))


def test_a_file_that_it_named_is_set_aside_for_good(local):
    kill_and_drop(local, "out/$item/part")

    done = local.pilotage("run", "p.toml", check=True)
    local.pilotage("prune", ".pilotage/p", check=True)

    assert (local.folder / "all").read_text() == "a\n"
    assert "Moved out/b/part" in done.stderr
    [kept] = local.folder.glob(".pilotage/p/superseded/killed-*/out/b/part")
    assert kept.read_text() == "b\n"


def test_jobs_from_before_a_kill_count_as_reused(local):
    steps = """
        [steps.first]
        run = "true"
        [steps.second]
        after = ["first"]
        run = "[[ -e pid ]] || { echo $$ > pid; exec sleep 600; }"
    """
    local.write("p.toml", steps)
    start_and_kill(local)

    done = local.pilotage("run", "p.toml", check=True)

    assert "2 jobs done: 1 ran, 1 reused." in done.stderr


@pytest.mark.parametrize(("answer", "result"), [(os.remove, "a\n"), (os.utime, "a\nb\n")])
def test_the_user_is_asked_about_a_file_in_its_folder(local, answer, result):
    kill_and_drop(local, "out/$item")

    refused = local.pilotage("run", "p.toml")
    assert (refused.returncode, (local.folder / "all").exists()) == (65, False)
    assert "out/b/part: a step's inputs match that" in refused.stderr

    answer(local.folder / "out/b/part")
    local.pilotage("run", "p.toml", check=True)
    assert (local.folder / "all").read_text() == result


SPLIT = """
    [steps.split]
    run = '''
        mkdir -p out; for n in NAMES; do echo "$n" > "out/$n"; done
        [[ -e pid ]] || { echo $$ > pid; exec sleep 600; }
    '''
    outputs = ["out"]

    [steps.join]
    run = "cat out/* > all"
    inputs = ["out/*"]
    outputs = ["all"]
"""


def test_a_numbered_file_that_the_next_attempt_does_not_write_is_set_aside(local):
    local.write("p.toml", SPLIT.replace("NAMES", "p1 p2"))
    start_and_kill(local)
    local.write("p.toml", SPLIT.replace("NAMES", "p1"))

    done = local.pilotage("run", "p.toml", check=True)

    assert (local.folder / "all").read_text() == "p1\n"
    assert "out/p2 is named like" in done.stderr


@pytest.mark.parametrize(("answer", "result"), [(os.remove, "a\n"), (os.utime, "a\nb\n")])
def test_the_user_is_asked_about_any_other_until_they_answer(local, answer, result):
    local.write("p.toml", SPLIT.replace("NAMES", "a b"))
    start_and_kill(local)
    local.write("p.toml", SPLIT.replace("NAMES", "a"))

    for _ in range(2):
        refused = local.pilotage("run", "p.toml")
        assert refused.returncode == 65
        assert "out/b: a step's inputs match that" in refused.stderr

    answer(local.folder / "out/b")
    local.pilotage("run", "p.toml", check=True)
    assert (local.folder / "all").read_text() == result
