"""Edits that once gave a wrong result or needless work. The oracle mixes them at random."""

import json
import shutil

import pytest

pytestmark = pytest.mark.slow

LANES = """
[steps.align]
foreach = {csv = "sheet.csv"}
run = 'echo "$lane" >> ../ran; echo "$sample $lane" > "$sample.$lane.bam"'
outputs = ["$sample.$lane.bam"]
"""


class Project:
    """A folder with `p.toml`. Jobs note that they ran in the file `ran` beside it."""

    def __init__(self, runner):
        self.runner, self.folder = runner, runner.folder / "first"
        self.write("site.toml", "[allocation]\ncores = 2\n")

    def write(self, name, text):
        return self.runner.write(self.folder / name, text)

    def read(self, name):
        return (self.folder / name).read_text()

    def pilotage(self, *arguments, code=0, **options):
        self.runner.write("ran", "")
        done = self.runner.pilotage(*arguments, cwd=self.folder, **options)
        assert done.returncode == code, done.stderr
        self.ran = sorted((self.runner.folder / "ran").read_text().split())
        return done

    def run(self, *arguments, **options):
        return self.pilotage("run", "p.toml", "--site", "site.toml", *arguments, **options)

    def sheet(self, *lanes):
        self.write("sheet.csv", "sample,lane\n" + "".join(f"T,{lane}\n" for lane in lanes))

    def copy(self):
        self.runner.run("cp", "-a", "first", "second", check=True)
        original, self.folder = self.folder, self.runner.folder / "second"
        return original


@pytest.fixture
def project(local):
    return Project(local)


def test_rows_are_known_by_their_values_when_the_first_column_repeats(project):
    project.write("p.toml", LANES)
    project.sheet(*range(2, 30))
    project.run()
    project.sheet(1, *range(29, 2, -1))
    project.run()

    assert project.ran == ["1"]
    assert [project.read(f"T.{n}.bam") for n in range(1, 30)] == [f"T {n}\n" for n in range(1, 30)]


def test_a_dropped_row_leaves_the_merge_and_the_counts(project):
    merge = 'run = "cat *.bam > merged"\ninputs = ["*.bam"]\noutputs = ["merged"]\n'
    gone = '[steps.gone]\nrun = "true"\n'
    project.write("p.toml", f'{LANES}[steps.merge]\nafter = ["align"]\n{merge}{gone}')
    project.sheet("good", "bad")
    project.run()
    project.write("p.toml", project.read("p.toml").removesuffix(gone))
    project.sheet("good")
    said = project.run().stderr

    assert project.read("merged") == "T good\n"
    assert "superseded" in said
    [kept] = project.folder.glob(".pilotage/p/superseded/**/T.bad.bam")
    assert kept.read_text() == "T bad\n"
    status = project.pilotage("status", ".pilotage/p", "--json").stdout
    assert json.loads(status)["jobs"]["done"] == 2


def test_two_jobs_with_one_output_are_refused_before_either_runs(project):
    project.write("p.toml", LANES.replace(".$lane.bam", ".bam"))
    project.sheet(1, 2)

    assert "T.bam" in project.run(code=65).stderr
    assert project.ran == []


def test_a_variable_counts_only_where_it_is_mentioned(project):
    steps = """
        [steps.filter]
        run = 'echo filter >> ../ran; echo "$MIN_QUAL" > result'
        [steps.other]
        run = 'echo other >> ../ran'
    """
    project.write("p.toml", steps)
    project.run(env={"MIN_QUAL": 20})
    project.run(env={"MIN_QUAL": 30})

    assert (project.ran, project.read("result")) == (["filter"], "30\n")


def test_a_reader_waits_for_the_writer_without_after(project):
    steps = """
        [steps.use]
        run = "cat made > used"
        inputs = ["made"]
        outputs = ["used"]
        priority = 1
        [steps.make]
        run = "sleep 0.5; echo new > made"
        outputs = ["made"]
    """
    project.write("p.toml", steps)
    project.write("made", "old\n")
    project.run()

    assert project.read("used") == "new\n"


def test_a_retry_does_not_find_what_the_failed_attempt_wrote(project):
    steps = """
        [steps.fetch]
        run = '''
        [ -e data ] && exit 0
        echo half > data
        [ "$PILOTAGE_ATTEMPT" -gt 1 ]
        echo whole > data
        '''
        outputs = ["data"]
        retries = 1
    """
    project.write("p.toml", steps)
    project.run()

    assert project.read("data") == "whole\n"


def test_a_file_that_is_edited_in_place_is_never_cleared(project):
    step = '[steps.fix]\nrun = "sed -i {} data"\ninputs = ["data"]\noutputs = ["data"]\n'
    project.write("data", "one two\n")
    for edit in ("s/one/1/", "s/two/2/"):
        project.write("p.toml", step.format(edit))
        project.run()

    assert project.read("data") == "1 2\n"
    assert "0 ran" in project.run().stderr


def test_a_folder_that_several_jobs_declare_is_never_cleared(project):
    steps = """
        [steps.copy]
        foreach = "in/*"
        run = 'echo "$name" >> ../ran; mkdir -p results; cp "$item" results'
        inputs = ["$item"]
        outputs = ["results"]
    """
    project.write("p.toml", steps)
    for name in "abc":
        project.write(f"in/{name}", name)
    project.run()
    project.write("in/b", "changed")
    project.run()

    assert project.ran == ["b"]
    assert [project.read(f"results/{name}") for name in "abc"] == ["a", "changed", "c"]


def test_a_dry_run_names_what_would_run_and_why(project):
    step = 'run = "echo a >> ../ran; cat in.txt > out"\ninputs = ["in.txt"]\noutputs = ["out"]\n'
    project.write("p.toml", f"[steps.a]\n{step}")
    project.write("in.txt", "1")
    project.run()
    assert "in.txt changed" not in project.run("--dry-run").stdout
    project.write("in.txt", "2")

    assert "1 of 1 would run; in.txt changed" in project.run("--dry-run").stdout
    assert (project.ran, project.read("out")) == ([], "1")


def test_a_copy_of_a_project_reuses_its_jobs_and_works_in_its_own_place(project):
    project.write("p.toml", LANES)
    project.sheet(1)
    project.run()
    original = project.copy()
    project.sheet(1, 2)
    project.run()

    assert (project.ran, project.read("T.2.bam")) == (["2"], "T 2\n")
    assert not (original / "T.2.bam").exists()


@pytest.mark.parametrize("moved", [False, True])
def test_resubmit_in_a_copy_works_on_the_copy(project, local, moved):
    project.write("p.toml", '[steps.a]\nrun = "test -e ../go; echo x > out"\noutputs = ["out"]\n')
    project.run(code=1)
    original = project.copy()
    if moved:
        shutil.rmtree(original)
    local.write("go", "")
    project.pilotage("resubmit", ".pilotage/p", "--failed")

    assert project.read("out") == "x\n"
    assert not (original / "out").exists()
