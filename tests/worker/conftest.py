import os
import shutil
import subprocess

import pytest

from pilotage.worker import bundle
from tests.worker.scripted import Scripted


@pytest.fixture(scope="session")
def worker_zip(tmp_path_factory):
    path = tmp_path_factory.mktemp("bundle") / "worker.zip"
    bundle.build(path)
    return path


@pytest.fixture(scope="session")
def python39():
    python = os.environ.get("PILOTAGE_TEST_PYTHON39") or shutil.which("python3.9")
    if not python or subprocess.run([python, "-V"], capture_output=True).returncode:
        pytest.skip("no Python 3.9: set PILOTAGE_TEST_PYTHON39")
    return python


@pytest.fixture
def scripted(tmp_path, worker_zip):
    dispatcher = Scripted(tmp_path, worker_zip)
    yield dispatcher
    dispatcher.close()


@pytest.fixture
def node(scripted):
    """A dispatcher with a welcomed worker of two cores."""
    return scripted.start().accept()
