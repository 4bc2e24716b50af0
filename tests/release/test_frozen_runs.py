"""Runs that a released version made open whole, finish, and repeat no finished job."""

import json
import subprocess
import sys
from collections import Counter

import pytest

from pilotage.ledger import directory
from tests.release.frozen.project import COMMANDS, HERE, Project, tar
from tests.support.waiting import wait_until

RELEASE = HERE / "3133091"
KILLED = ["script-killed", "pipeline-killed"]
RUNS = [*COMMANDS, *KILLED]
# A failed job gets a new attempt whenever its script runs.
ALWAYS = {"script": ["rejecting"], "pipeline": [], "commands": []}

pytestmark = pytest.mark.skipif(
    subprocess.run(["unshare", "--map-root-user", "--mount", "true"]).returncode != 0,
    reason="needs a private mount namespace",
)


def recorded(name):
    return json.loads((RELEASE / f"{name}.json").read_text())


def unfinished(name):
    """What the jobs that the release did not finish note when they run."""
    study = name.removesuffix("-killed")
    if name == study:
        return []
    cut_off = {"script": "held", "pipeline": "held late"}[study]
    left = Counter(recorded(study)["executions"]) - Counter(recorded(name)["executions"])
    return sorted([cut_off, *left.elements()])


@pytest.fixture
def upgraded(tmp_path, request):
    """Unpacks a project, with this version of Pilotage installed in place of the release."""

    def unpack(name):
        if name.startswith("script") and sys.version_info[:2] != (3, 11):
            pytest.skip("keys and pickles hold bytecode, and these are Python 3.11's")
        tar("-xzf", RELEASE / f"{name}.tar.gz", "--no-same-owner", "-C", tmp_path)
        (tmp_path / "venv").symlink_to(sys.prefix)
        (tmp_path / "executions").touch()
        (tmp_path / "gate").touch()
        directory.create(tmp_path / "donor")
        for key in tmp_path.glob("donor/credentials/*.pem"):
            key.rename(tmp_path / "study/run/credentials" / key.name)
        project = Project(tmp_path, "upgraded")
        project.write("site.toml", "[allocation]\ncores = 2\n")  # Without the short lease.
        request.addfinalizer(project.close)
        return project

    return unpack


def rerun(project, study):
    """What the command printed, and what ran."""
    printed = project.run(*COMMANDS[study], check=True).stdout
    return printed, project.executions()


@pytest.mark.parametrize("name", RUNS)
def test_a_run_opens_whole(upgraded, name):
    project, expected = upgraded(name), recorded(name)["run"]
    assert project.describe() == expected
    status = project.pilotage("status", "run", "--json", check=True)
    assert json.loads(status.stdout)["jobs"] == expected["counts"]
    step, printed = {
        "script": ("reporting", "half way\n"),
        "pipeline": ("values", "x hello\n"),
        "commands": ("commands", "two\n"),
    }[name.removesuffix("-killed")]
    jobs = [job["id"] for job in expected["jobs"] if job["step"] == step]
    assert any(project.pilotage("logs", "run", job, check=True).stdout == printed for job in jobs)
    project.pilotage("report", "run", check=True)


@pytest.mark.parametrize(
    "name", [*COMMANDS, *(pytest.param(n, marks=pytest.mark.slow) for n in KILLED)]
)
def test_running_it_again_repeats_no_finished_job(upgraded, name):
    project, study = upgraded(name), name.removesuffix("-killed")
    whole = recorded(study)
    # The second time, the run is in today's format.
    for expected in (unfinished(name), []):
        printed, ran = rerun(project, study)
        assert ran == sorted(expected + ALWAYS[study])
        assert project.files() == whole["files"]
        assert study != "script" or printed == whole["printed"]
        assert project.describe()["counts"] == whole["run"]["counts"]


@pytest.mark.slow
@pytest.mark.parametrize("name", KILLED)
def test_resubmit_finishes_a_killed_run(upgraded, name):
    project, study = upgraded(name), name.removesuffix("-killed")
    whole = recorded(study)
    project.pilotage("resubmit", "run")
    assert project.executions() == unfinished(name), project.logs()
    assert project.files() == whole["files"]

    def results(run):
        # Rows whose first cell repeats were named by their order, and now are by their values.
        names = {"s1": "s1.L1", "s1 #2": "s1.L2"}
        return {names.get(j["key"], j["key"]): (j["state"], j["result"]) for j in run["jobs"]}

    assert results(project.describe()) == results(whole["run"])
    wait_until(lambda: not project.processes())
    assert rerun(project, study)[1] == ALWAYS[study]


# A study, the file to edit, its old and new text, what must run, and a result that shows the edit.
EDITS = {
    "function": (
        *("script", "study.py", "return -number", "return -2 * number"),
        {"streamed 0", "streamed 1", "streamed 2"},
        ("imap", [0, -2, -4]),
    ),
    "module": (
        *("script", "model.py", "sample.depth + 1", "sample.depth + 20"),
        {"deepen s1", "importing"},
        ("module's class", "Sample(name='s1', depth=50)"),
    ),
    "script's input": (
        *("script", "data/b.txt", "beta", "gamma"),
        {"upper data/b.txt", "joined glob", "joined directory", "counted"},
        ("glob", repr("ALPHA\nGAMMA\n")),
    ),
    "command": (
        *("pipeline", "pipeline.toml", "values.all > summary", "values.all | wc -l > summary"),
        {"summary"},
        ("summary", "23\n"),
    ),
    "pipeline's input": (
        *("pipeline", "data/a.txt", "three\n", ""),
        {"upper a", "count a", "lanes s1 L1", "sizes s1 L1"}
        | {"held early", "held late", "summary"},
        ("a.count", "2\n"),
    ),
    "line": (
        *("commands", "commands.txt", "echo one", "echo three"),
        {"first"},
        ("one.out", "three\n"),
    ),
}
# These read files that are made again with the same bytes, so they may be spared.
EITHER_WAY = {"freed early", "freed late"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("edit", "resumed_first"),
    [*((edit, False) for edit in EDITS), ("script's input", True), ("pipeline's input", True)],
)
def test_an_edit_after_the_upgrade_reruns_what_it_should(upgraded, edit, resumed_first):
    study, path, old, new, expected, (name, value) = EDITS[edit]
    project = upgraded(study)
    if resumed_first:
        rerun(project, study)
    text = (project.folder / path).read_text()
    assert text.count(old) == 1
    (project.folder / path).write_text(text.replace(old, new))
    printed, ran = rerun(project, study)
    assert [job for job in ran if job not in EITHER_WAY] == sorted([*expected, *ALWAYS[study]])
    assert (json.loads(printed) if study == "script" else project.files())[name] == value
