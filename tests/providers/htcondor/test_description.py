import re
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pilotage.base.errors import SiteError
from pilotage.providers import Handle, Rejected, Request, Unknown, child
from pilotage.providers.commands import Commands
from pilotage.providers.htcondor import HTCondorProvider, description, replies, schedd
from pilotage.site import Allocation, HTCondor, Site, Worker


def commands(site, name="run-1", exclude=()):
    *lines, last = description.describe(site, name, ["sandbox.sh"], exclude).splitlines()
    assert last == "queue"
    return dict(line.split(" = ", 1) for line in lines)


def test_a_full_site_gives_this_description():
    site = Site(
        allocation=Allocation(cores=4, memory=2**31 + 1, disk=2**30, gpus=1, walltime=90.5),
        htcondor=HTCondor(requirements="HasA || HasB", submit={"+ProjectName": '"x"'}),
    )
    assert commands(site, exclude=["n1"]) == {
        "executable": "/bin/bash",
        "transfer_executable": "false",
        "arguments": "sandbox.sh",
        "should_transfer_files": "YES",
        "when_to_transfer_output": "ON_EXIT",
        "transfer_input_files": "sandbox.sh, worker.zip, ticket.json, peer.pem",
        "transfer_output_files": "spool",
        "output": "stdout.log",
        "error": "stderr.log",
        "MY.PilotName": '"run-1"',
        "batch_name": "run-1",
        "request_cpus": "4",
        "request_memory": "2049MB",
        "request_disk": "1048576KB",
        "request_gpus": "1",
        "allowed_job_duration": "91",
        "requirements": '(HasA || HasB) && (!member(TARGET.Machine, {"n1"}) && '
        '!member(split(TARGET.Machine, ".")[0], {"n1"}))',
        "periodic_remove": "(JobStatus == 5 && time() - EnteredCurrentStatus > 3600)",
        "+ProjectName": '"x"',
    }


def test_a_key_that_is_left_out_produces_no_command():
    assert not [key for key in commands(Site()) if key.startswith(("request", "allowed", "requi"))]


def test_raw_commands_add_to_lists_and_conditions_and_replace_the_rest():
    raw = {"Requirements": "B", "transfer_input_files": "/data/x", "Request_Memory": "1GB"}
    site = Site(allocation=Allocation(memory=1), htcondor=HTCondor(requirements="A", submit=raw))
    found = commands(site)
    assert found["requirements"] == "(A) && (B)"
    assert found["transfer_input_files"].endswith("peer.pem, /data/x")
    assert (found["Request_Memory"], found.get("request_memory")) == ("1GB", None)


@pytest.mark.parametrize(
    "raw", [{"Executable": "x"}, {"+PilotName": "1"}, {"rank": "1\nqueue 9"}, {"rank": "1 \\"}]
)
def test_a_raw_command_that_would_break_the_description_is_refused(raw):
    with pytest.raises(SiteError, match=re.escape(f"s.toml: htcondor.submit.{min(raw)} ")):
        description.complete(Site(source="s.toml", htcondor=HTCondor(submit=raw)))


NAMES = st.text(st.characters(codec="utf-8") | st.sampled_from("$()\"'\\\n, #"), min_size=1)


@given(NAMES, NAMES)
def test_any_name_stays_text(name, node):
    classad2 = pytest.importorskip("classad2")
    found = commands(Site(), name, [node])
    assert found.keys() - {"requirements"} == commands(Site()).keys()
    assert "$" not in "".join(found.values())

    job = classad2.ClassAd(f"[ClusterId = 7; PilotName = {found['MY.PilotName']}]")
    assert replies.handle(dict(job)) == Handle(name, "7")
    for constraint, expected in [
        (description.starting_with(name[:2]), True),
        (description.starting_with(name + "x"), False),
        (description.one_of([Handle("other", "6"), Handle(name, "7")]), True),
        (description.one_of([Handle(name + "x", "7")]), False),
    ]:
        assert classad2.ExprTree(constraint).eval(job) is expected


@pytest.fixture
def installed(monkeypatch):
    monkeypatch.setattr(schedd.shutil, "which", lambda name: name)


@pytest.mark.parametrize("name", ["a$$(Cpus)", "two\nlines"])
def test_a_folder_that_htcondor_would_misread_is_refused(installed, tmp_path, name):
    answer = HTCondorProvider(Site(), tmp_path).submit(Request("run-1", tmp_path / name))
    assert isinstance(answer, Rejected)
    assert "Rename the run directory" in answer.said


def test_a_missing_environment_is_refused_before_anything_is_submitted(installed, tmp_path):
    site = Site(worker=Worker(environment=f"{tmp_path}/env.tar.gz"))
    assert HTCondorProvider(site, tmp_path).submit(Request("run-1", tmp_path)) == Rejected(
        f"There is no archive at {tmp_path}/env.tar.gz.", "worker.environment"
    )


@pytest.mark.parametrize(
    ("use", "advice"), [(None, "access points"), ("bindings", r"Install pilotage\[htcondor\]")]
)
def test_a_host_without_htcondor_is_a_site_error(monkeypatch, tmp_path, use, advice):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setitem(sys.modules, "htcondor2", None)
    with pytest.raises(SiteError, match=advice):
        HTCondorProvider(Site(htcondor=HTCondor(use=use)), tmp_path)


def test_bindings_that_hang_with_the_gil_held_are_cut_short():
    answer = child.call(Commands(), "re:match", "(a+)+b", "a" * 99, limit=0.5)
    assert answer == Unknown("The call of re:match gave no answer within 0.5 s")


def test_the_child_tells_a_result_from_an_error_and_from_missing_bindings():
    assert child.call(Commands(), "builtins:print", '{"value": 1}') == child.Returned(None)
    assert child.call(Commands(), "os:stat", "/absent/file").errno == 2
    assert child.call(Commands(), "absent_bindings:submit").importing
