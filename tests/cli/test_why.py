"""What `why`, `status`, `watch` and `report --json` say about a pipeline."""

import json
import re
import shutil

import pytest

pytestmark = pytest.mark.slow

STUDY = """
[vars]
db_password = "hunter2"

[steps.copy]
foreach = {csv = "lanes.csv", name = "$sample.$lane"}
run = 'cp "$sample.$lane.in" "lanes/$sample.$lane.txt"; : "$db_password"'
inputs = ["$sample.$lane.in"]
outputs = ["lanes/$sample.$lane.txt"]

[steps.merge]
foreach = {step = "copy", by = "sample"}
init = "greeting=hello"
run = '(echo "$greeting $FLAVOUR ${#MY_TOKEN}"; cat "${inputs[@]}") > "all/it is $sample.txt"'
outputs = ["all/it is $sample.txt"]
"""
LOGIN = {"FLAVOUR": "it's $plain", "MY_TOKEN": "s3cret", "UNUSED": "private"}


@pytest.fixture
def study(local):
    local.write("p.toml", STUDY)
    local.write("lanes.csv", "sample,lane\nA,1\nA,2\nB,1\n")
    for name in ("A.1", "A.2", "B.1"):
        local.write(f"{name}.in", f"{name}\n")
    run(local)
    return local


def run(local):
    local.pilotage("run", "p.toml", "--run", "run", env=LOGIN, check=True)


def said(local, command, *arguments, **options):
    return local.pilotage(command, local.folder / "run", *arguments, check=True, **options).stdout


def test_a_file_leads_to_its_job_and_to_a_script_that_makes_it_again(study):
    made = study.folder / "all/it is A.txt"
    original = made.read_text()
    story = said(study, "why", "it is A.txt", cwd=made.parent)
    for part in (
        "(merge: A) is done",
        "$ (echo",
        "sample=A",
        "lanes/A.1.txt, lanes/A.2.txt",
        ", on ",
    ):
        assert part in story
    refused = study.pilotage("why", "run", "A.1.in")
    assert refused.returncode == 65 and "No job" in refused.stderr
    assert study.pilotage("why", "run", "merge", "--script").returncode == 65

    script = said(study, "why", "merge:A", "--script")
    assert "s3cret" not in script and "private" not in script
    made.unlink()
    assert "no longer there" in said(study, "why", made)
    study.run(
        "bash", study.write("again.sh", script), cwd="/", env={"MY_TOKEN": "x" * 6}, check=True
    )
    assert made.read_text() == original == "hello it's $plain 6\nA.1\nA.2\n"

    copy = shutil.copytree(study.folder, study.folder.with_suffix(".copy"), symlinks=True)
    elsewhere = study.pilotage("why", "run", "all/it is A.txt", "--script", cwd=copy, check=True)
    assert f"cd {copy} " in elsewhere.stdout

    exported = said(study, "report", "--json")
    assert not re.search("s3cret|private|hunter2", exported)
    [job] = (job for job in json.loads(exported) if job["outputs"] == ["all/it is A.txt"])
    assert job["inputs"] == ["lanes/A.1.txt", "lanes/A.2.txt"]
    assert job["variables"]["sample"] == "A" and job["command"].startswith("(echo") and job["node"]


def test_after_an_edit_why_gives_the_reason_and_the_counts_are_the_new_pipelines(study):
    study.write("A.1.in", "another\n")
    study.write("lanes.csv", "sample,lane\nA,1\nA,2\n")
    run(study)

    assert "ran again because A.1.in changed" in said(study, "why", "copy:A.1")
    assert "ran again because lanes/A.1.txt changed" in said(study, "why", "merge:A")
    assert "ran again" not in said(study, "why", "copy:A.2")
    assert "no longer has" in said(study, "why", "lanes/B.1.txt")
    status = json.loads(said(study, "status", "--json"))
    assert [(step["step"], step["jobs"]["done"]) for step in status["steps"]] == [
        ("copy", 2),
        ("merge", 1),
    ]
    assert sum(status["jobs"].values()) == len(json.loads(said(study, "report", "--json"))) == 3


@pytest.mark.parametrize(
    ("last", "code", "hint"),
    [
        ('run = "true"', 0, None),
        ('run = "false"', 1, "pilotage resubmit"),
        ('run = "true"\nforeach = "*.absent"', 65, "pilotage run"),
    ],
)
def test_watch_exits_as_the_run_did(local, last, code, hint):
    local.write("p.toml", f'[steps.a]\nrun = "sleep 1"\n[steps.b]\nafter = ["a"]\n{last}\n')
    local.pilotage("run", "p.toml", "--run", "run", "--detach", check=True)

    assert local.pilotage("watch", "run", "--exit-status").returncode == code

    assert local.pilotage("watch", "run").returncode == 0
    status = said(local, "status")
    assert hint in status if hint else "pilotage r" not in status
    assert ("matches nothing" in status) == (code == 65)
