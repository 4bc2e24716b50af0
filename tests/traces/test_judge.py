"""Whether a trace still holds."""

import pytest

from pilotage.wire import messages as m


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        ("touch in/a out", ""),
        ("mkdir in/__pycache__; echo > in/__pycache__/a.pyc", ""),
        ("echo mine > out", ""),
        ("echo 2 > in/a", "in/a changed"),
        ("echo 2 > b; touch -r in/a b; mv b in/a", "in/a changed"),
        ("echo 2 > b; ln -sf ../b in/a", "in/a changed"),
        ("echo 1 > in/b", "in/b is new"),
        ("rm in/a", "in/a is gone"),
        ("rm out", "its output out is missing"),
    ],
)
@pytest.mark.parametrize("pattern", ["in", "in/*"])
def test_the_reason_names_the_file(project, pattern, edit, reason):
    project.shell("mkdir in; echo 1 > in/a")
    project.run("cat in/* > out", inputs=[pattern], outputs=["out"])
    project.shell(edit)
    assert project.reason() == reason


@pytest.mark.parametrize(
    ("command", "files"),
    [
        ("true", {"inputs": ["data/*"], "outputs": ["data/*"]}),
        ("echo 2 >> data/a", {"inputs": ["data/*"], "outputs": ["data/*"]}),
        ("echo 2 >> data/a", {"inputs": ["data/a"], "outputs": ["data"], "shared": ["data"]}),
    ],
)
def test_a_file_that_is_edited_in_place_is_still_an_input(project, command, files):
    project.shell("mkdir data; echo 1 > data/a")
    assert project.run(command, **files) == m.DONE
    assert project.reason() == ""
    project.shell("echo new > data/a")
    assert project.reason() == "data/a changed"


def test_an_input_that_changes_under_an_attempt_outdates_it(project):
    project.shell("echo 1 > a")
    assert project.run("cp a b; echo 22 > a", inputs=["a"], outputs=["b"]) == m.INTERRUPTED


@pytest.mark.parametrize("stamp", ["command:1", "command:2"])
def test_a_failed_remaking_passes_its_version_on_to_no_later_run(project, stamp):
    project.run("echo 1 > out", outputs=["out"])
    versions = project.trace()["versions"]
    project.run("echo 1 > out", outputs=["out"], why=m.REMADE)
    assert project.trace()["versions"] == versions
    project.run("false", outputs=["out"], why=m.REMADE)
    project.restart()
    project.run("echo 2 > out", outputs=["out"], stamp=stamp)
    assert project.trace()["versions"] != versions
