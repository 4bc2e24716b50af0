"""A container image made from this machine's own programs, so that no registry is needed."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

PYTHON = "/usr/bin/python3"


def apptainer():
    found = shutil.which("apptainer")
    if not found:
        pytest.skip("apptainer is not on the path")
    return Path(found).resolve()


def worker_table(image):
    """The part of a site file that runs workers in an image."""
    # Mounting an image needs /dev/fuse, which test machines seldom give to ordinary users.
    init = f"export PATH=$PATH:{apptainer().parent} APPTAINER_UNSQUASH=1"
    return f'[worker]\ncontainer = "{image}"\ninit = "{init}"\n'


def tree(root):
    """Make an image folder with Python, bash, and a file /image that reads "inside"."""
    ask = [PYTHON, "-c", "import sysconfig; print(sysconfig.get_path('stdlib'))"]
    library = Path(subprocess.check_output(ask, text=True).strip())
    spare = shutil.ignore_patterns("test", "config-*", "sitecustomize.py")
    shutil.copytree(library, root / library.relative_to("/"), ignore=spare)
    programs = [PYTHON, "/bin/sh", "/bin/bash", "/bin/cat", "/usr/bin/env"]
    linked = subprocess.run(
        ["ldd", *programs, *library.glob("lib-dynload/*.so")], capture_output=True, text=True
    )
    for path in {*programs, *re.findall(r"(/\S+) \(0x", linked.stdout)}:
        (root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, root / path[1:])
    for name in ("dev", "etc", "proc", "sys", "tmp", "var/tmp"):
        (root / name).mkdir(parents=True)
    (root / "image").write_text("inside")


def build(image):
    """Make the same as an image file."""
    root = image.with_suffix("")
    tree(root)
    quickly = "--mksquashfs-args=-noI -noD -noF"
    # conda-forge puts mksquashfs beside it.
    environment = os.environ | {"PATH": f"{os.environ['PATH']}:{apptainer().parent}"}
    subprocess.run([apptainer(), "-q", "build", quickly, image, root], check=True, env=environment)
    shutil.rmtree(root)
