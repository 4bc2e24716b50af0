"""Where a run's recorded paths lead after its project was moved or copied."""

import subprocess

import pytest

from pilotage.ledger import relocation
from pilotage.rundir.layout import Layout


@pytest.mark.parametrize(
    ("command", "place", "project"),
    [
        ("mv home/me/study home/me/paper", "home/me/paper", "home/me/paper"),
        ("mv home/me/study scratch/me", "scratch/me/study", "scratch/me/study"),
        ("cp -a home/me/study scratch/me", "scratch/me/study", "scratch/me/study"),
        ("cp -a home/me/study x; mv x home/me/study/old", "home/me/study/old", "home/me/study/old"),
        ("cp -a home/me/study/.pilotage scratch/me", "scratch/me", "home/me/study"),
    ],
)
def test_only_what_moved_with_the_run_is_followed(tmp_path, command, place, project):
    top = tmp_path.resolve()
    for folder in "home/me/study/.pilotage/p", "home/me/lib", "home/you", "scratch/me":
        (top / folder).mkdir(parents=True)
    (top / "home/me/study/p.toml").touch()
    subprocess.run(["bash", "-ec", command], cwd=top, check=True)

    facts = {relocation.FACT: f"{top}/home/me/study/.pilotage/p"}
    move = relocation.mover(Layout(f"{top}/{place}/.pilotage/p"), facts) or str

    assert move(f"{top}/home/me/study") == f"{top}/{project}"
    assert move(f"{top}/home/me/lib") == f"{top}/home/me/lib"
