"""Each way of installing gives a working Pilotage, away from the checkout."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.release.test_manual import ROOT, blocks
from tests.support.runner import Runner
from tests.support.unprivileged import AS_NOBODY

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

CHECK = """
import importlib.resources, pilotage, pilotage.site
assert "site-packages" in pilotage.__file__
assert importlib.resources.files("pilotage").joinpath("py.typed").is_file()
assert pilotage.site.load("perlmutter").provider == "slurm"
"""


def call(*command):
    subprocess.run(list(map(str, command)), check=True, stdin=subprocess.DEVNULL)


def uv(*arguments):
    call(sys.executable, "-m", "uv", "--quiet", "--no-python-downloads", *arguments)


def wheel(folder):
    uv("build", "--wheel", "--out-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


def sdist(folder):
    uv("build", "--sdist", "--out-dir", folder, ROOT)
    return next(folder.glob("*.tar.gz"))


def git(folder):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    call("git", "clone", "--quiet", ROOT, folder / "clone")
    return f"pilotage @ git+file://{folder}/clone"


@pytest.mark.parametrize(("source", "version"), [(wheel, "3.11"), (sdist, "3.12"), (git, "3.13")])
def test_the_first_example_runs_for_an_ordinary_user_with_a_read_only_home(
    source, version, request
):
    python = shutil.which(f"python{version}", path=os.defpath) or shutil.which(f"python{version}")
    user = AS_NOBODY if os.geteuid() == 0 else []
    if not python or subprocess.run([*user, python, "-V"], capture_output=True).returncode:
        assert not os.environ.get("PILOTAGE_REQUIRE_CLUSTERS"), f"CI needs python{version}"
        pytest.skip(f"needs a python{version} that an ordinary user can run")
    folder = Path(tempfile.mkdtemp())
    request.addfinalizer(lambda: shutil.rmtree(folder))
    folder.chmod(0o755)
    uv("venv", "--python", python, folder / "venv")
    # Only Pilotage itself may be built, so no compiler is needed.
    binaries = ["--only-binary", ":all:", "--no-binary", "pilotage"] if source is not wheel else []
    uv("pip", "install", "--python", folder / "venv", "--link-mode=copy", *binaries, source(folder))
    (folder / "home").mkdir(0o555)
    (folder / "work").mkdir()
    (folder / "work").chmod(0o777)

    runner = Runner(folder / "work", folder / "venv/bin/python")
    request.addfinalizer(runner.close)
    home = {"HOME": folder / "home"}
    example = blocks(ROOT / "README.md", "python")[0][1]
    printed = runner.run(*user, *runner.script(example + CHECK), env=home, check=True).stdout
    assert printed == "332833500\n"
    runner.run(*user, "pilotage", "report", "runs/squares", env=home, check=True)
    assert list((folder / "home").iterdir()) == []
