"""What an attempt clears of earlier ones, and what it must leave alone."""

import errno
import os

import pytest

from pilotage.traces import attempt
from pilotage.wire import messages as m

PARTS = ["parts/*.txt"]


def parts(count):
    return f"mkdir -p parts; for n in $(seq {count}); do echo {count} > parts/$n.txt; done"


@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.parametrize(
    ("before", "now"),
    [(PARTS, PARTS), (["parts"], ["parts"]), (PARTS, ["parts"]), (["parts"], PARTS)],
)
def test_an_earlier_attempts_files_go_and_the_users_stay(project, before, now, killed):
    project.run(parts(3), outputs=before, killed=killed)
    project.shell("echo mine > parts/mine.txt")
    assert project.run(parts(1), outputs=now) == m.DONE
    assert project.files() == {"parts/1.txt": "1", "parts/mine.txt": "mine"}


def test_a_failed_attempts_files_go_under_a_new_pattern(project):
    project.run(parts(3) + "; false", outputs=PARTS)
    project.run(parts(1), outputs=["parts"])
    assert (project.files(), project.set_aside()) == ({"parts/1.txt": "1"}, [])


def test_a_dropped_jobs_files_go_under_another_jobs_pattern(project):
    project.run(parts(3), outputs=PARTS)
    project.drop(1)
    project.run(parts(1), outputs=["parts"], job=2)
    assert project.files() == {"parts/1.txt": "1"}


def test_an_old_output_is_held_until_an_attempt_succeeds(project):
    project.run("echo old > out", outputs=["out"])
    for _ in range(2):
        project.run("echo torn > out; false", outputs=["out"])
        assert project.set_aside() == ["old"]
    project.run("echo new >> out", outputs=["out"])
    assert (project.files(), project.set_aside()) == ({"out": "new"}, [])


def test_an_output_may_turn_from_a_file_into_a_folder(project):
    project.run("echo old > out", outputs=["out"])
    project.run("mkdir out; echo torn > out/a; false", outputs=["out"])
    assert project.run("mkdir out; echo new > out/a", outputs=["out"]) == m.DONE
    assert project.files() == {"out/a": "new"}


def test_a_users_file_from_between_two_kills_stays(project):
    project.run(parts(2), outputs=PARTS, killed=True)
    project.shell("echo mine > parts/mine.txt")
    project.run(parts(2), outputs=PARTS, killed=True)
    project.run(parts(1), outputs=PARTS)
    assert project.files() == {"parts/1.txt": "1", "parts/mine.txt": "mine"}


@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.parametrize("pattern", ["work/raw", "work/*", "work/*/*.txt", "work/**/*.txt"])
def test_files_that_a_job_only_linked_to_stay(project, pattern, killed):
    project.shell("mkdir raw work; echo data > raw/a.txt")
    project.run("ln -s ../raw work/raw", outputs=[pattern], killed=killed)
    assert project.run("ln -sfn ../raw work/raw", outputs=[pattern]) == m.DONE
    assert project.files() == {"raw/a.txt": "data"}


@pytest.mark.parametrize("killed", [False, True])
def test_the_users_link_to_a_scratch_folder_stays_and_is_cleared_through(project, killed):
    project.shell("mkdir scratch; ln -s scratch parts")
    project.run(parts(3), outputs=["parts"], killed=killed)
    project.run(parts(1), outputs=["parts"])
    assert project.files() == {"scratch/1.txt": "1"}


def test_an_output_folder_that_the_user_moved_behind_a_link_stays_there(project):
    project.run(parts(3), outputs=["parts"])
    project.shell("mv parts scratch; ln -s scratch parts")
    assert project.reason() == ""
    project.run(parts(1), outputs=["parts"])
    assert project.files() == {"scratch/1.txt": "1"}


def test_a_kill_makes_no_older_file_the_jobs(project):
    project.shell("echo mine > reference")
    project.run("true", outputs=["reference"], killed=True)
    project.run("[ -f reference ] || echo fetched > reference", outputs=["reference"])
    assert project.files() == {"reference": "mine"}


def test_what_a_job_made_of_an_input_that_it_used_up_stays(project):
    files = {"inputs": ["incoming/*"], "outputs": ["archive"]}
    for name in "ab":
        project.shell(f"mkdir -p incoming; echo {name} > incoming/{name}")
        project.run("mkdir -p archive; mv incoming/* archive", **files)
    assert project.files() == {"archive/a": "a", "archive/b": "b"}


def test_a_file_that_a_job_may_have_moved_into_its_output_is_never_removed(project):
    project.shell("echo a > a; echo b > b")
    project.run("mkdir out; mv a out; cp -p b out", outputs=["out"])
    project.run("mkdir out; cp -p b out", outputs=["out"])
    assert (project.files(), project.set_aside()) == ({"b": "b", "out/b": "b"}, ["a"])


def test_a_hand_changed_output_is_saved_even_after_a_failure(project):
    project.run("echo old > out", outputs=["out"])
    project.shell("echo mine > out")
    project.run("false", outputs=["out"])
    assert project.files() == {"out": "mine"}
    project.run("echo new > out", outputs=["out"])
    assert project.set_aside() == ["mine"]
    assert "changed by hand" in project.notes[0]


def test_a_repository_that_the_job_cloned_makes_way(project):
    clone = "mkdir out out/.git; echo head > out/.git/HEAD; echo a > out/a"
    assert [project.run(clone, outputs=["out"]) for _ in range(2)] == [m.DONE, m.DONE]
    assert project.set_aside() == ["head"]


def test_a_folder_with_too_many_files_to_list_makes_way_whole(project, monkeypatch):
    monkeypatch.setattr(attempt, "_MOST_LISTED", 2)
    project.run(parts(3), outputs=["parts"])
    assert list(project.trace()["outputs"]) == ["parts"]
    project.run(parts(1), outputs=["parts"])
    assert (project.files(), project.set_aside()) == ({"parts/1.txt": "1"}, ["3"] * 3)


@pytest.fixture
def another_file_system(monkeypatch):
    rename = os.rename

    def refuse(source, target):
        if "superseded" in target:
            raise OSError(errno.EXDEV, "another file system")
        rename(source, target)

    monkeypatch.setattr(os, "rename", refuse)


@pytest.mark.parametrize("name", ["out", "é" * 127])
def test_on_another_file_system_the_old_output_waits_beside(project, another_file_system, name):
    project.run(f"echo old > {name}", outputs=[name])
    project.run("false", outputs=[name])
    assert list(project.files().values()) == ["old"] and name not in project.files()
    project.run(f"echo new >> {name}", outputs=[name])
    assert project.files() == {name: "new"}


def test_on_another_file_system_a_folder_makes_way(project, another_file_system):
    for text in "old", "new":
        command = f"mkdir out out/deep; echo {text} > out/deep/a"
        assert project.run(command, outputs=["out"]) == m.DONE
    assert project.files() == {"out/deep/a": "new"}


def test_a_saved_file_never_replaces_another(project, another_file_system):
    for text in "first", "second":
        project.attempts.clear()  # As in a new run directory.
        project.run("echo made > out", outputs=["out"])
        project.shell(f"echo {text} > out")
        project.run("echo made > out", outputs=["out"])
    assert {"first", "second"} <= set(project.files().values())


def test_a_name_in_no_encoding_is_cleared(project):
    project.run(r"mkdir out; echo a > out/$'\xff\n'", outputs=["out"])
    assert project.reason() == ""
    project.run("mkdir out", outputs=["out"])
    assert project.files() == {}


class TestCheckpoints:
    @pytest.fixture
    def step(self, project):
        project.shell("echo 1 > older; echo 2 > input")

        def step(inputs=("input",), **how):
            files = {"inputs": list(inputs), "outputs": ["state"], "checkpoints": True}
            project.run("echo -n x >> state", killed="lost" not in how, **files, **how)
            return project.files().get("state")

        return step

    def test_they_are_carried_on_from(self, step):
        assert [step(inputs=["."]) for _ in range(3)] == ["x", "xx", "xxx"]

    @pytest.mark.parametrize("edit", ["echo 3 > input", "mv older input", "ln -sf older input"])
    def test_a_changed_input_costs_them_once(self, project, step, edit):
        step()
        project.shell(edit)
        assert [step(), step()] == ["x", "xx"]

    def test_an_attempt_that_never_started_hides_no_changed_input(self, project, step):
        step()
        project.shell("echo 3 > input")
        step(lost=True)
        assert step() == "x"

    def test_an_attempt_that_never_started_hides_no_changed_recipe(self, project, step):
        step()
        project.shell("true")
        step(lost=True, stamp="command:2")
        assert step(stamp="command:2") == "x"
