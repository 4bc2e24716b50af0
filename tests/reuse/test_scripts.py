"""Scripts whose reruns once gave a wrong result or needless work."""

import shutil
import textwrap

import pytest

from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

HEAD = """
import os, sys, time, uuid
from pathlib import Path
import pilotage

def wait_for(name):
    while not os.path.exists(name):
        time.sleep(0.02)

pool = pilotage.Executor(run="run", max_workers=2)
"""


@pytest.fixture
def script(local):
    def run(body, *arguments, code=0):
        # Python would take the cached bytecode of a module that is edited within a second.
        quiet = {"PYTHONDONTWRITEBYTECODE": 1}
        done = local.python(HEAD + textwrap.dedent(body), *arguments, env=quiet)
        assert done.returncode == code, done.stderr
        return done.stdout.strip()

    return run


def test_a_waiting_job_runs_the_module_as_it_was_submitted(local, script):
    body = """
        import model
        job = pool.options(after=[pool.submit(wait_for, "go")]).submit(model.energy)
        Path("model.py").write_text("def energy():\\n    return 2\\n")
        Path("go").touch()
        print(job.result())
    """
    for _ in range(2):
        local.write("model.py", "def energy():\n    return 1\n")
        assert script(body) == "1"


def test_a_value_that_the_script_sets_in_a_module_reaches_the_job(local, script):
    module = "SCALE = {}\ndef scaled():\n    return SCALE\n"
    body = """
        import settings
        settings.SCALE = int(sys.argv[1]) or settings.SCALE
        print(pool.submit(settings.scaled).result())
    """
    local.write("settings.py", module.format(1))
    assert [script(body, 10), script(body, 0)] == ["10", "1"]
    local.write("settings.py", module.format(10))
    assert script(body, 0) == "10"


def test_a_job_that_gives_a_new_result_reruns_its_dependants(local, script):
    body = """
        def train():
            Path("model").write_text(model := uuid.uuid4().hex)
            return model
        print(pool.submit(str, pool.options(outputs=["model"]).submit(train)).result())
    """
    first = script(body)
    assert script(body) == first
    (local.folder / "model").unlink()
    assert script(body) == (local.folder / "model").read_text() != first


def test_a_dependency_that_is_redone_and_fails_is_never_an_argument(script):
    body = """
        def make():
            assert not os.path.exists("break")
            Path("made").touch()
            return 42
        maker = pool.options(key="make", outputs="made")
        first = maker.submit(make)
        first.result()
        user = pool.options(after=pool.submit(wait_for, "go")).submit(repr, first)
        assert user.id
        os.rename("made", "break")
        assert isinstance(maker.submit(make).exception(), AssertionError)
        Path("go").touch()
        print(type(user.exception()).__name__ if user.exception() else user.result())
    """
    assert script(body) in ("42", "DependencyError")


@pytest.mark.parametrize("damage", ["deleted", "emptied"])
def test_a_job_whose_stored_result_is_lost_runs_again(local, script, damage):
    body = "print(len(pool.submit(bytes, 10**6).result()))"
    script(body)
    blobs = local.folder / "run/blobs"
    if damage == "deleted":
        shutil.rmtree(blobs)
        blobs.mkdir()
    else:
        [result] = (path for path in blobs.rglob("*") if path.stat().st_size >= 10**6)
        result.write_bytes(b"")
    assert script(body) == "1000000"


def test_a_killed_script_s_jobs_never_overwrite_those_of_the_mended_one(local, script):
    body = """
        def simulate(n):
            Path(f"started-{n}").touch()
            wait_for("go")
            Path(f"out-{n}").write_text("buggy")
        jobs = [pool.options(outputs=[f"out-{n}"]).submit(simulate, n) for n in range(4)]
        assert jobs[-1].id
        if "killed" in sys.argv:
            wait_for("started-0")
            os.kill(os.getpid(), 9)
        [job.result() for job in jobs]
    """
    script(body, "killed", code=-9)
    script(body.replace('wait_for("go")', "pass").replace("buggy", "mended"))
    local.write("go", "")
    wait_until(lambda: not local.processes())

    assert [(local.folder / f"out-{n}").read_text() for n in range(4)] == ["mended"] * 4


def test_a_library_s_unseeded_generator_is_no_part_of_a_key(script):
    pytest.importorskip("scipy")
    body = """
        from scipy import stats
        print(pool.submit(lambda prior: uuid.uuid4().hex, stats.norm(0, 1)).result())
    """
    assert script(body) == script(body)


LARGE_VALUES = {
    "array": "import numpy\nTABLE = numpy.zeros(9_000_000)\n",
    "objects": "import fractions\nTABLE = [fractions.Fraction(n) for n in range(30_000)]\n",
}


@pytest.mark.parametrize("kind", LARGE_VALUES)
def test_a_change_in_place_to_a_very_large_module_value_reaches_the_job(local, script, kind):
    local.write("model.py", LARGE_VALUES[kind] + "def first():\n    return int(TABLE[0])\n")
    body = """
        import model
        model.TABLE[0] = int(sys.argv[1])
        print(pool.submit(model.first).result())
    """
    assert [script(body, 7), script(body, 0), script(body, 8)] == ["7", "0", "8"]


@pytest.mark.parametrize(("between", "code"), [("pass", 65), ("earlier.result()", 0)])
def test_a_change_that_unchecked_calls_may_have_missed_is_refused(local, between, code):
    local.write("model.py", "TABLE = bytearray(100_000)\ndef first():\n    return TABLE[0]\n")
    body = f"""
        import model
        from pilotage.client.identity import large
        pool.submit(model.first).result()
        allowed, large.Allowance.__bool__ = large.Allowance.__bool__, lambda _: False
        earlier = pool.submit(model.first)
        large.Allowance.__bool__ = allowed
        {between}
        model.TABLE[0] = 1
        print(pool.submit(model.first).result())
    """
    done = local.python(HEAD + textwrap.dedent(body))
    assert (done.returncode, done.stdout) == (code, "1\n"), done.stderr
    assert ("changed model.TABLE in place" in done.stderr) == bool(code)
