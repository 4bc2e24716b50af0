"""Cluster tests run Pilotage as `nobody`, who needs a Python and a folder within reach."""

import compileall
import fcntl
import functools
import importlib.metadata
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
from pathlib import Path

import pytest

from tests.support.runner import MARK, Runner

CHECKOUT = Path(__file__).resolve().parents[2]
AS_NOBODY = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
# Names the folder that all of one session's xdist workers share.
STAGE = "TEST_SESSION_STAGE"
_SYSTEM_PYTHON = "/usr/bin/python3"
_KEPT = ("LANG", "LC_ALL", "TZ")


class UnprivilegedRunner(Runner):
    """`root` is a short path for the cluster's own files. `folder`, inside it, is the user's."""

    def __init__(self):
        python = interpreter()
        # Not $TMPDIR or pytest's tmp_path, which may be private, or too long for a socket.
        self.root = Path(tempfile.mkdtemp(prefix="pilotage-", dir="/tmp"))
        self.root.chmod(0o755)
        super().__init__(self.root / "home", python)
        self.folder.mkdir()
        self.give(self.folder)
        self.environment = {
            **{name: os.environ[name] for name in _KEPT if name in os.environ},
            MARK: self.mark,
            "PATH": f"{self.interpreter.parent}:/usr/local/bin:/usr/bin:/bin",
            "HOME": str(self.folder),
            "USER": "nobody",
        }

    def write(self, name, text):
        path = super().write(name, text)
        for part in [path, *path.parents]:
            if part.is_relative_to(self.folder):
                shutil.chown(part, "nobody", "nogroup")
        return path

    def give(self, path):
        """Hand a file or a tree that the test made over to the user."""
        subprocess.run(["chown", "-R", "nobody:nogroup", "--", path], check=True)

    def close(self):
        super().close()
        shutil.rmtree(self.root, ignore_errors=True)


@functools.cache
def interpreter():
    """A Python with this checkout's Pilotage that `nobody` can run."""
    compileall.compile_dir(CHECKOUT / "pilotage", quiet=2)  # The user cannot write the cache.
    if _works(sys.executable):
        return Path(sys.executable)
    stage = Path(os.environ[STAGE])
    stage.mkdir(exist_ok=True)
    with open(stage / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        python = stage / "venv/bin/python"
        if not _works(python):
            try:
                _copy_to(stage)
            except (OSError, subprocess.CalledProcessError) as error:
                pytest.skip(f"no Python could be set up for an unprivileged user: {error}")
        if not _works(python):
            pytest.skip(f"an unprivileged user cannot run Pilotage with {_SYSTEM_PYTHON}")
    return python


def _works(python):
    probe = "import cloudpickle, msgspec, pilotage.site as s; assert s.shipped()"
    # Through `env`, since setpriv still has root's rights when it starts its own command.
    command = [*AS_NOBODY, "env", python, "-I", "-c", probe]
    return subprocess.run(command, cwd="/", capture_output=True).returncode == 0


def _copy_to(stage):
    source, venv = stage / "source", stage / "venv"
    subprocess.run([_SYSTEM_PYTHON, "-m", "venv", "--clear", "--without-pip", venv], check=True)
    [packages] = venv.glob("lib/python*/site-packages")
    ours = Path(sysconfig.get_path("purelib"))
    if packages.parent.name == ours.parent.name:
        editable = shutil.ignore_patterns("*pilotage*.pth", "pilotage")
        shutil.copytree(ours, packages, dirs_exist_ok=True, ignore=editable)
    else:  # Compiled packages suit one version of Python.
        _install_dependencies(venv / "bin/python")
        for metadata in ours.glob("pilotage-*.dist-info"):
            shutil.copytree(metadata, packages / metadata.name)
    for name in ("pilotage", "site-configs", "tests"):
        shutil.copytree(CHECKOUT / name, source / name, dirs_exist_ok=True)
    (packages / "pilotage.pth").write_text(f"{source}\n")
    command = venv / "bin/pilotage"
    command.write_text(
        f"#!{venv}/bin/python\nfrom pilotage.cli import main\nraise SystemExit(main())\n"
    )
    command.chmod(0o755)
    subprocess.run(["chmod", "-R", "a+rX", stage], check=True)


def _install_dependencies(python):
    """Those of the project's dependencies, optional ones too, that this environment has."""
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    listed = sum(project["optional-dependencies"].values(), project["dependencies"])
    names = {need: re.match(r"[\w.-]+", need)[0] for need in listed}
    wanted = [
        need
        for need, name in names.items()
        if name != "pilotage" and any(importlib.metadata.distributions(name=name))
    ]
    if importlib.util.find_spec("pip"):
        installer = [sys.executable, "-m", "pip", "--python", python, "install"]
    else:
        installer = ["uv", "pip", "install", "--link-mode=copy", "--python", python]
    subprocess.run([*installer, "--quiet", *wanted], check=True)
