"""The example of docs/providers.md works as a package of its own."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.support.unprivileged import CHECKOUT

EXAMPLE = CHECKOUT / "examples/provider-plugin"


@pytest.fixture
def installed(local, tmp_path_factory):
    """A runner that has the example's wheel installed."""
    if not shutil.which("tmux"):
        pytest.skip("the example needs tmux")
    packages = tmp_path_factory.mktemp("packages")
    build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", f"-d{packages}"]
    subprocess.run(build, cwd=EXAMPLE, check=True, capture_output=True)
    [wheel] = packages.glob("*.whl")
    with zipfile.ZipFile(wheel) as contents:
        contents.extractall(packages)
    local.environment |= {"PYTHONPATH": str(packages), "TMUX_TMPDIR": str(packages)}
    return local


def test_the_manual_shows_the_example_as_it_is():
    manual = (CHECKOUT / "docs/providers.md").read_text()
    assert (EXAMPLE / "pilotage_tmux.py").read_text() in manual


def test_the_example_runs_a_job(installed):
    done = installed.python(
        """
        import sys, pilotage
        with pilotage.Executor(sys.argv[1], run="run") as pool:
            print(pool.submit(pow, 2, 10).result())
        """,
        EXAMPLE / "site.toml",
        check=True,
    )
    assert done.stdout == "1024\n"
    assert (installed.folder / "run/allocations/1/tmux.log").exists()


@pytest.mark.slow
def test_the_example_conforms(installed):
    suite = [installed.interpreter, "-m", "pilotage.providers.conformance"]
    done = installed.run(*suite, EXAMPLE / "site.toml", "--wait=60", check=True)
    assert done.stdout.count("ok  ") == 4
