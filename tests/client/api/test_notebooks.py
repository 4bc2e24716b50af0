"""Submitting now and collecting later, and watching jobs meanwhile."""

import contextlib
import os

import pytest

import pilotage
from tests.support.waiting import wait_until

SUBMIT = """
import os, time, pilotage
def slow(n):
    with open("ran", "a") as file:
        print(n, file=file)
    while not os.path.exists("go"):
        time.sleep(0.01)
    return n * n
pool = pilotage.Executor(run="run", max_workers=1)
total = pool.submit(sum, [pool.submit(slow, n) for n in range(4)])
"""


def finish_alone(local):
    (local.folder / "go").touch()
    with pilotage.open(local.folder / "run") as run:
        wait_until(lambda: run.status()["jobs"]["done"] == 5)
    wait_until(lambda: not local.processes())


def test_a_detached_run_goes_on_and_ends_without_its_script(local):
    done = local.python(SUBMIT + "pool.detach()\nprint(total.exception())", check=True)
    assert done.stdout.startswith("The executor was detached before this job ended.")
    finish_alone(local)
    assert local.python(SUBMIT + "print(total.result())", check=True).stdout == "14\n"
    assert (local.folder / "ran").read_text() == "0\n1\n2\n3\n"


def test_a_temporary_run_cannot_be_detached(local):
    with pilotage.Executor() as pool, pytest.raises(ValueError, match="give `run=`"):
        pool.detach()


@contextlib.contextmanager
def kernel(local):
    """Gives a function that runs a cell in a real IPython kernel, and returns what it showed."""
    manager = pytest.importorskip("jupyter_client.manager").KernelManager(
        transport="ipc", ip=str(local.folder / "k")
    )
    manager.start_kernel(cwd=local.folder, env=local.environment | {"IPYTHONDIR": "ipython"})
    client = manager.blocking_client()

    def run(cell):
        shown = []
        reply = client.execute_interactive(cell, timeout=120, output_hook=shown.append)
        assert reply["content"]["status"] == "ok", reply["content"]
        contents = (message["content"] for message in shown)
        return "".join(c.get("text") or c.get("data", {}).get("text/html", "") for c in contents)

    try:
        client.start_channels()
        client.wait_for_ready(120)
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel()


@pytest.mark.slow
def test_a_kernel_detaches_and_exits_and_the_next_one_collects(local):
    with kernel(local) as run:
        assert '<progress value="0" max="5">' in run(SUBMIT + "pool")
        wait_until((local.folder / "ran").exists)
        run("pool.detach()")
    finish_alone(local)
    local.write("model.py", "def version():\n    return 1\n")
    with kernel(local) as run:
        run(SUBMIT)
        assert "14\n" in run("print(await total)")
        run("%load_ext autoreload\n%autoreload 2\nimport model")
        assert "1\n" in run("print(await pool.submit(model.version))")
        path = local.write("model.py", "def version():\n    return 22\n")
        os.utime(path, (path.stat().st_mtime + 5,) * 2)
        assert "22\n" in run("print(await pool.submit(model.version))")
    assert (local.folder / "ran").read_text() == "0\n1\n2\n3\n"


def test_echo_shows_output_while_the_job_runs(local):
    source = """
        import os, sys, time, pilotage
        def talk():
            print("first")
            while not os.path.exists("go"):
                time.sleep(0.01)
            print("trouble", file=sys.stderr)
            print("no newline", end="")
        with pilotage.Executor(echo=True) as pool:
            pool.submit(talk)
    """
    script = local.popen(*local.script(source))
    assert script.stdout.readline() == "[job 1] first\n"
    (local.folder / "go").touch()
    assert script.communicate() == ("[job 1] no newline\n", "[job 1] trouble\n")
