"""Whole scripts: how they end, resume, and outlive their dispatchers."""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap
import time

import pytest

import pilotage
from pilotage.rundir import holder
from pilotage.rundir.layout import Layout

PRELUDE = """
import os, sys, time, pilotage
def note(text):
    with open("notes", "a") as file:
        print(text, file=file)
    return text
def held():
    note("held")
    while not os.path.exists("open"):
        time.sleep(0.01)
    return "released"
"""


@pytest.fixture
def start(tmp_path):
    started = []

    def start(source):
        (tmp_path / "script.py").write_text(PRELUDE + textwrap.dedent(source))
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = [sys.executable, "script.py"]
        started.append(subprocess.Popen(command, cwd=tmp_path, start_new_session=True, **pipes))
        return started[-1]

    yield start
    (tmp_path / "open").touch()
    for script in started:
        script.terminate()
        script.communicate()


def finish(script, code=0):
    out, err = script.communicate()
    assert script.returncode == code, err
    return out, err


def notes(folder):
    return sorted((folder / "notes").read_text().split())


def await_job(script, folder):
    while not (folder / "notes").exists():
        assert script.poll() is None, script.stderr.read()
        time.sleep(0.01)


def dispatcher(folder):
    return holder.read(Layout(str(folder / "run")))


def test_a_second_run_reuses_all_but_what_changed_or_lost_its_output(start, tmp_path):
    source = """
        import beside, dataclasses
        pool = pilotage.Executor(run="run")
        for text in ["same", "same", "{}"]:
            pool.submit(note, text)
        made = pool.options(outputs="made").shell("echo made | tee made >> notes")
        pool.options(after=made, inputs="made").shell("echo used >> notes")
        pool.options(outputs="lost").shell("echo lost | tee lost >> notes")
        print(pool.submit(beside.answer).result())
        @dataclasses.dataclass
        class Point:
            x: int
        assert pool.submit(Point, 1).result() == Point(1)
    """
    (tmp_path / "beside.py").write_text("def answer():\n    return 42\n")
    assert finish(start(source.format("old"))) == ("42\n", "")
    (tmp_path / "lost").unlink()
    out, err = finish(start(source.format("new")))
    assert (out, "reused 6 finished jobs" in err) == ("42\n", True)
    assert notes(tmp_path) == ["lost", "lost", "made", "new", "old", "same", "same", "used"]
    assert dispatcher(tmp_path).released


@pytest.mark.parametrize(
    ("number", "code", "ending"),
    [
        (signal.SIGINT, 130, "with pool: job.result()"),
        (signal.SIGTERM, 143, "job.result()"),
        pytest.param(signal.SIGINT, 130, "job.result()", marks=pytest.mark.slow),
        pytest.param(signal.SIGINT, 130, "", marks=pytest.mark.slow),
        pytest.param(signal.SIGTERM, 143, "pool.shutdown()", marks=pytest.mark.slow),
    ],
)
def test_a_signal_gives_the_nodes_back_and_keeps_the_job(start, tmp_path, number, code, ending):
    script = start(f"pool = pilotage.Executor(run='run')\njob = pool.submit(held)\n{ending}")
    await_job(script, tmp_path)
    os.killpg(script.pid, number)
    assert "pilotage resubmit" in finish(script, code)[1]
    assert dispatcher(tmp_path).released
    with pilotage.open(tmp_path / "run") as run:
        assert [job.state for job in run.jobs()] == ["waiting"]
        assert run.status()["allocations"] == []


@pytest.mark.parametrize(
    "number", [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=pytest.mark.slow)]
)
def test_a_script_replaces_a_dead_or_frozen_dispatcher(start, tmp_path, number):
    (tmp_path / "site.toml").write_text('provider = "local"\n[worker]\nlease = "20s"\n')
    script = start("""
        with pilotage.Executor("site.toml", run="run") as pool:
            print(pool.submit(note, pool.submit(held)).result())
    """)
    await_job(script, tmp_path)
    first = dispatcher(tmp_path)
    os.kill(first.pid, number)
    try:
        while dispatcher(tmp_path).epoch == first.epoch:
            time.sleep(0.01)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(first.pid, signal.SIGCONT)
    (tmp_path / "open").touch()
    assert finish(script)[0] == "released\n"
    assert notes(tmp_path) == ["held", "released"]


def test_a_tempfail_ends_the_script_with_75_and_keeps_a_temporary_run(start, tmp_path):
    script = start("pilotage.Executor().submit(held).result()")
    await_job(script, tmp_path)
    (run,) = (tmp_path / ".pilotage").iterdir()
    os.kill(holder.read(Layout(str(run))).pid, signal.SIGTERM)
    err = finish(script, 75)[1]
    assert "Traceback" not in err
    assert err.splitlines()[-1] == f"pilotage resubmit {run}"
    with pilotage.open(run) as results:
        assert results.job(1).state == "waiting"


def test_a_site_error_ends_the_script_with_78(start, tmp_path):
    (tmp_path / "site.toml").write_text('provider = "local"\n[allocation]\ncoers = 2\n')
    err = finish(start("pilotage.Executor('site.toml')"), 78)[1]
    assert "coers" in err
    assert "Traceback" not in err


def test_a_forked_child_neither_uses_nor_ends_the_executor(start):
    script = start("""
        with pilotage.Executor() as pool:
            pool.submit(abs, 1).result()
            if not os.fork():
                try:
                    pool.submit(abs, 2)
                except RuntimeError as error:
                    sys.exit(str(error))
            os.wait()
            print(pool.submit(abs, -3).result())
    """)
    out, err = finish(script)
    assert out == "3\n"
    assert "forked" in err


def test_dispatchers_that_keep_crashing_are_reported_with_their_log(tmp_path, monkeypatch):
    (python := tmp_path / "python").write_text("#!/bin/sh\necho 'no module named ssl' >&2\n")
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    expected = pytest.raises(pilotage.Tempfail, match=r"(?s)5 times.*no module named ssl")
    with pilotage.Executor(run=tmp_path / "run") as pool:
        with expected:
            pool.submit(abs, 1).result()
        with pytest.raises(pilotage.Tempfail):
            pool.submit(abs, 2)


@pytest.mark.slow
def test_a_killed_scripts_temporary_run_goes_away_though_its_child_lives(start, tmp_path):
    script = start("""
        pool = pilotage.Executor()
        pool.submit(abs, 1).result()
        if not os.fork():
            while not os.path.exists("open"):
                time.sleep(0.05)
            os._exit(0)
        pool.submit(held).result()
    """)
    await_job(script, tmp_path)
    (run,) = (tmp_path / ".pilotage").iterdir()
    script.kill()
    while run.exists():
        time.sleep(0.05)
    assert notes(tmp_path) == ["held"]


@pytest.mark.slow
def test_a_setup_that_fails_raises_with_its_traceback(tmp_path):
    def load_model():
        raise OSError("no weights")

    with pilotage.Executor(run=tmp_path / "run", setup=load_model) as pool:
        error = pool.submit(abs, 1).exception()
    assert isinstance(error, pilotage.SetupError)
    assert "no weights" in str(error)
    assert "in load_model" in str(error.__cause__)
