import subprocess
import sys
from pathlib import Path

import pytest

from pilotage.ledger import directory, hold
from tests.ledger.helpers import AWKWARD, DispatcherProcess


@pytest.fixture
def layout(tmp_path):
    return directory.create(tmp_path / AWKWARD).layout


@pytest.fixture
def held(layout):
    taken = hold.acquire(layout, 600)
    yield taken
    taken.release()


@pytest.fixture
def ledger(held):
    return held.open_ledger()


@pytest.fixture
def contender(layout):
    """Starts real processes that obey the commands in contender.py."""
    started = []

    def start(**options):
        command = [sys.executable, str(Path(__file__).with_name("contender.py")), layout.root]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        started.append(DispatcherProcess(command, **pipes, **options))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
