"""Files that are left over in a folder, or under a glob, that another job still declares."""

import os

import pytest

from tests.reuse.test_pipelines import Project

pytestmark = pytest.mark.slow

SUMMARY = """
[steps.summary]
run = 'echo summary >> ../ran; ls qc > listed'
inputs = ["{read}"]
outputs = ["listed"]
"""
QC = """
[steps.{step}]
foreach = {{csv = "sheet.csv"}}
run = 'echo "$lane" >> ../ran; mkdir -p qc; {command}'
outputs = ["{output}"]
"""
WRITE = 'echo "$lane" > "qc/$lane.txt"'


@pytest.fixture
def project(local):
    return Project(local)


def describe(project, command=WRITE, output="qc/", read="qc/*", step="qc", more=""):
    qc = QC.format(step=step, command=command, output=output)
    project.write("p.toml", qc + more + (SUMMARY.format(read=read) if read else ""))


@pytest.mark.parametrize(
    ("output", "read"), [("qc/", "qc/*.txt"), ("qc/", "qc"), ("qc/*.txt", "qc/*.txt")]
)
def test_a_dropped_jobs_file_in_a_shared_output_is_not_read_in_silence(project, output, read):
    describe(project, output=output, read=read)
    project.sheet("a", "b", "c")
    project.run()
    project.sheet("a", "c")

    for _ in range(2):
        assert "qc/b.txt" in project.run(code=65).stderr
        assert sorted(os.listdir(project.folder / "qc")) == ["a.txt", "b.txt", "c.txt"]
    (project.folder / "qc/b.txt").unlink()
    for name in "ac":
        (project.folder / f"qc/{name}.txt").touch()
    project.run()
    assert project.read("listed") == "a.txt\nc.txt\n"
    project.run()
    assert project.ran == []


def test_putting_the_row_back_ends_the_doubt(project):
    describe(project)
    project.sheet("a", "b", "c")
    project.run()
    project.sheet("a", "c")
    project.run(code=65)
    project.sheet("a", "b", "c")
    project.run()

    assert project.read("listed") == "a.txt\nb.txt\nc.txt\n"


def test_files_that_no_glob_picks_up_are_no_concern(project):
    each = """
[steps.count]
foreach = {step = "qc"}
run = 'wc -l < "qc/$lane.txt" > "$lane.count"'
inputs = ["qc/$lane.txt"]
outputs = ["$lane.count"]
"""
    describe(project, read="", more=each)
    project.sheet("a", "b", "c")
    project.run()
    project.sheet("a", "c")
    project.run()

    assert (project.ran, project.read("qc/b.txt")) == ([], "b\n")


def test_files_that_an_edited_command_no_longer_writes_are_not_read_in_silence(project):
    describe(project)
    project.sheet("a", "b")
    project.run()
    describe(project, command=WRITE.replace(".txt", ".tsv"))

    assert "qc/a.txt, qc/b.txt: " in project.run(code=65).stderr
    for name in "ab":
        (project.folder / f"qc/{name}.txt").unlink()
    project.run()
    assert (project.ran, project.read("listed")) == (["summary"], "a.tsv\nb.tsv\n")


@pytest.mark.parametrize("command", [WRITE, 'cp -p source "qc/$lane.txt"'])
def test_jobs_that_write_their_files_again_raise_no_doubt(project, command):
    project.write("source", "text")
    project.write("qc/notes.txt", "The user's own.")
    project.sheet("a", "b", "c")
    describe(project, command)
    project.run()
    project.run("--again", "qc:T.b")
    describe(project, f"true; {command}")
    project.run()
    describe(project, command, step="renamed")
    project.run()

    assert project.read("listed") == "a.txt\nb.txt\nc.txt\nnotes.txt\n"


def test_what_a_killed_and_dropped_job_left_in_a_shared_folder_is_not_read(project):
    describe(project, f'{WRITE}; [ "$lane" != b ] || kill -9 $PPID')
    project.sheet("a", "b", "c")
    project.run(code=1)
    project.sheet("a", "c")

    assert "qc/b.txt" in project.run(code=65).stderr


@pytest.mark.parametrize("read", ["qc/*.txt", "qc"])
def test_a_dropped_jobs_own_file_leaves_an_earlier_steps_folder(project, read):
    setup = 'after = ["setup"]\n[steps.setup]\nrun = "mkdir -p qc"\noutputs = ["qc"]\n'
    describe(project, output="qc/$lane.txt", read=read, more=setup)
    project.sheet("a", "b", "c")
    project.run()
    project.sheet("a", "c")
    said = project.run().stderr

    assert (project.ran, project.read("listed")) == (["summary"], "a.txt\nc.txt\n")
    assert "Moved qc/b.txt" in said
    [kept] = project.folder.glob(".pilotage/p/superseded/**/b.txt")
    assert kept.read_text() == "b\n"


def test_a_renamed_step_that_is_accepted_keeps_its_files(project):
    describe(project, output="qc/$lane.*")
    project.sheet("a", "b")
    project.run()
    describe(project, output="qc/$lane.*", step="renamed")
    project.run("--accept", "renamed")
    project.run()

    assert sorted(os.listdir(project.folder / "qc")) == ["a.txt", "b.txt"]
    assert project.ran == []


# Both jobs have begun before either writes, and neither ends before both have written.
SIDE_BY_SIDE = (
    'meet() { touch "../$1.$lane"; until [[ -e ../$1.a && -e ../$1.b ]]; do sleep 0.01; done; }; '
    'meet began; for n in $(cat "$lane.parts"); do echo > "qc/$n.txt"; done; meet wrote'
)


def side_by_side(project, a, b):
    describe(project, SIDE_BY_SIDE, more='inputs = ["$lane.parts"]\n')
    project.sheet("a", "b")
    project.write("a.parts", a)
    project.write("b.parts", b)
    project.run()


@pytest.mark.parametrize(("names", "ran"), [("a1 a2 b1", ["a"]), ("x y z", ["a", "b"])])
def test_a_file_that_is_no_longer_written_is_told_from_a_neighbours(project, names, ran):
    kept, left, neighbours = names.split()
    side_by_side(project, f"{kept} {left}", neighbours)
    project.write("a.parts", kept)

    assert f" qc/{left}.txt: " in " " + project.run(code=65).stderr.replace("\n", " ")
    assert [name for name in project.ran if name != "summary"] == ran
    (project.folder / f"qc/{left}.txt").unlink()
    project.run()
    assert project.read("listed") == f"{kept}.txt\n{neighbours}.txt\n"


@pytest.mark.parametrize(("names", "ran"), [("a1 b1", ["a"]), ("x z", ["a", "b"])])
def test_a_neighbours_file_is_no_leftover(project, names, ran):
    own, neighbours = names.split()
    side_by_side(project, own, neighbours)
    project.write("a.parts", f"{own} ")
    project.run()
    assert project.ran == ran
    project.run()
    assert project.ran == []


def test_what_a_killed_attempt_left_in_a_shared_folder_is_not_read(project):
    describe(
        project,
        'echo > "qc/$lane.part"; [ "$lane" != b ] || kill -9 $PPID $$; mv qc/$lane.{part,txt}',
    )
    project.sheet("a", "b")
    project.run(code=1)
    describe(project)

    assert "qc/b.part: " in project.run(code=65).stderr
    (project.folder / "qc/b.part").unlink()
    project.run()
    assert project.read("listed") == "a.txt\nb.txt\n"


def test_a_job_that_writes_nothing_any_more_does_not_stand_for_its_old_file(project):
    describe(project, output="qc/*.txt")
    project.sheet("a", "b")
    project.run()
    describe(project, f'[ "$lane" = b ] || {WRITE}', output="qc/*.txt")

    assert "qc/b.txt: " in project.run(code=65).stderr


def test_a_killed_and_dropped_job_puts_no_doubt_on_its_neighbours_file(project):
    describe(project, f'{SIDE_BY_SIDE}; [ "$lane" = a ] || kill -9 $PPID $$')
    project.sheet("a", "b")
    for lane in "ab":
        project.write(f"{lane}.parts", lane)
    project.run(code=1)
    project.sheet("a")
    said = project.run(code=65).stderr

    assert ("qc/b.txt" in said, "qc/a.txt" in said) == (True, False)
