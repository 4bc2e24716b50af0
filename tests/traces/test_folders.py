"""An output's folder is there when its job starts, unless the job makes it itself."""

import pytest

from pilotage.wire import messages as m


@pytest.mark.parametrize(
    "command",
    [
        "echo a > results/out/a",
        "cp source/a results/out",
        "cp source/* results/out",
        "cp -r source results/out",
        "mv source './results/out'",
        "ln -s ../source results/out",
        "mkdir results/out; cp source/a results/out/",
        "o=results/out; mkdir $o; echo a > $o/a",
    ],
)
def test_the_output_lands_in_its_place(project, command):
    project.shell("mkdir source; echo a > source/a")
    assert project.run(command, outputs=["results/out/a"]) == m.DONE
    assert (project.folder / "results/out/a").read_text() == "a\n"
