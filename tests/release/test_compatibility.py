"""The two promises to users: their programs keep working, and their runs keep opening."""

import json
import tarfile
from pathlib import Path

import pytest

import pilotage
from pilotage.ledger import directory
from tests.release.surface import surface

HERE = Path(__file__).parent
RELEASED_FORMATS = [1, 2]


def test_the_public_surface_is_the_recorded_one():
    recorded, present = set((HERE / "surface.txt").read_text().splitlines()), set(surface())
    assert recorded - present == set(), "these are released, and must keep working"
    assert present - recorded == set(), "make these private, or add them to surface.txt for good"


@pytest.mark.parametrize("version", RELEASED_FORMATS)
def test_a_run_of_every_released_format_opens_whole_and_finishes(local, version):
    with tarfile.open(HERE / f"runs/format-{version}.tar.gz") as archive:
        archive.extractall(local.folder)
    for key in Path(directory.create("donor").layout.peer_key).parent.glob("*.pem"):
        key.rename(local.folder / "run/credentials" / key.name)

    def counts():
        return json.loads(local.pilotage("status", "run", "--json", check=True).stdout)["jobs"]

    assert counts() == {"waiting": 2, "running": 0, "done": 3, "failed": 1, "cancelled": 1}
    with pilotage.open("run") as run:
        assert run.result("small") == 1024
        assert run.result("large") == "x" * 200_000
        assert run.job("broken").error.startswith("ZeroDivisionError")
    assert local.pilotage("logs", "run", "printed", check=True).stdout == "hello\n" * 50

    local.pilotage("resubmit", "run", "--site", "local")
    assert counts() == {"waiting": 0, "running": 0, "done": 5, "failed": 1, "cancelled": 1}
    with pilotage.open("run") as run:
        assert run.result("later").stdout == "later\n"
