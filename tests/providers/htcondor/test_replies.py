"""HTCondor's recorded replies, replayed through the provider."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pilotage.providers import (
    Busy,
    Ended,
    Granted,
    Handle,
    Rejected,
    Request,
    Running,
    Unknown,
    Waiting,
)
from pilotage.providers.commands import Commands, Reply
from pilotage.providers.htcondor import HTCondorProvider, provider, replies, schedd
from pilotage.site import HTCondor, Site, Worker

RECORDED = {
    case["case"]: case
    for case in json.loads((Path(__file__).parent / "recorded" / "htcondor.json").read_text())
}
HOME = "submit.pool.test"
ONE, TWO = Handle("run-1", "1", HOME), Handle("run-2", "2", HOME)


def reply(name):
    case = RECORDED[name]
    cut_short = case["exit"] in (124, -9)
    return Reply(None if cut_short else case["exit"], case["stdout"], case["stderr"])


def ad(name, handle=ONE, **changes):
    (recorded,) = json.loads(RECORDED[name]["stdout"])
    ours = {"PilotName": handle.name, "ClusterId": int(handle.id)}
    return recorded | ours | {"GlobalJobId": f"{handle.cluster}#{handle.id}.0#1"} | changes


def listing(*ads):
    return Reply(0, json.dumps(ads) if ads else "")


class Pool:
    """Answers each program, or `program -name schedd`, with a set reply."""

    def __init__(self):
        self.answers = {"condor_q": listing(), "condor_history": reply("history: no such job")}
        self.calls = []

    def run(self, command, **_):
        name = " ".join(command[:3]) if command[1] == "-name" else command[0]
        name = "analyse" if "-better-analyze" in command else name
        self.calls.append(name)
        return self.answers[name]


@pytest.fixture
def pool(monkeypatch):
    pool = Pool()
    monkeypatch.setattr(Commands, "run", lambda _, command, **__: pool.run(command))
    monkeypatch.setattr(schedd.shutil, "which", lambda name: name)
    return pool


@pytest.fixture
def condor(pool, tmp_path):
    return HTCondorProvider(Site(provider="htcondor"), tmp_path)


SUBMISSIONS = [
    name
    for name in RECORDED
    if name.startswith(("submit:", "bindings: submit:"))
    # Batches get the words of a tempfail for ever. Pilotage submits one job at a time.
    and "empty queue, three jobs" not in name
    and "-dry-run" not in name
    and "longest gap" not in name
]


@pytest.mark.parametrize("name", SUBMISSIONS)
def test_a_recorded_submission_means_what_it_meant(name, pool, tmp_path, monkeypatch):
    answer, use = reply(name), "commands"
    if name.startswith("bindings"):
        use = "bindings"
        monkeypatch.setattr(schedd.importlib.util, "find_spec", lambda name: True)
        if answer.exit == 0:
            answer = Reply(0, json.dumps({"value": answer.stdout.strip()}))
        elif answer.exit:
            said = answer.stderr.partition("Exception: ")[2] or answer.stderr.splitlines()[-1]
            answer = Reply(0, json.dumps({"said": said}))
    answers = iter([answer, Reply(1)])
    monkeypatch.setattr(pool, "run", lambda command: next(answers))
    condor = HTCondorProvider(Site(provider="htcondor", htcondor=HTCondor(use=use)), tmp_path)

    outcome = condor.submit(Request("run-1", tmp_path))

    kinds = {"granted": Granted, "tempfail": Busy, "site-error": Rejected, "unknown": Unknown}
    assert type(outcome) is kinds[RECORDED[name]["means"]]
    if isinstance(outcome, Busy):
        assert (outcome.limit, outcome.ambiguous) == ("MAX_JOBS" in name, False)


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("submit: bad requirements expression", "htcondor.requirements"),
        ("submit: bad request_memory", "htcondor.submit"),
        ("submit: SUBMIT_REQUIREMENT with a reason", "htcondor.submit"),
    ],
)
def test_a_refusal_names_the_key_to_look_at(name, key):
    assert replies.refusal(RECORDED[name]["stderr"]).key == key


def test_a_commit_that_fails_without_a_reason_may_have_been_accepted():
    said = "\nERROR: Failed to commit job submission into the queue.\n"
    assert isinstance(replies.refusal(said), Unknown)


def test_an_unrecognised_refusal_is_quoted_as_an_ambiguous_tempfail():
    assert replies.refusal("ERROR: out of\ncheese") == Busy("ERROR: out of cheese", ambiguous=True)


def test_a_granted_handle_carries_its_schedd(pool, condor, tmp_path):
    pool.answers["condor_submit"] = Reply(0, "Welcome to node 7.2 - 8\n1.0 - 1.0\n")
    pool.answers["condor_q"] = listing(ad("query: running"))
    assert condor.submit(Request("run-1", tmp_path)) == Granted(ONE)


@pytest.mark.parametrize(
    ("name", "reason", "dead"),
    [
        ("finished: history, whole record", "finished", ("n1.pool.test",)),
        ("exit 3: history", "failed", ("n1.pool.test",)),
        ("killed by its own SIGSEGV: history", "failed", ("n1.pool.test",)),
        ("remove: history", "cancelled", ()),
        ("removed while waiting: history", "cancelled", ()),
        ("remove on a cut node: minutes later, still in the queue", "cancelled", ()),
        (
            "remove on a cut node: history after -forcex, while the process still runs",
            "cancelled",
            (),
        ),
        ("hold: allowed_execute_duration", "walltime", ()),
        ("hold: allowed_job_duration", "walltime", ()),
        ("hold: by the user", "held", ()),
        ("hold: periodic_hold", "walltime", ()),  # Its reason is "too long".
        ("hold: missing output file", "held", ()),
        ("hold: memory, by SYSTEM_PERIODIC_HOLD", "failed", ()),
        ("hold: memory, by the node's policy Hold_If_Memory_Exceeded", "failed", ()),
    ],
)
def test_only_a_completed_job_proves_its_processes_dead(name, reason, dead):
    status = replies.status(ad(name, LastRemoteHost="slot1_1@n1.pool.test"))
    assert (status.reason, status.dead, status.lingers) == (reason, dead, name.startswith("hold"))


@pytest.mark.parametrize(
    ("name", "attributes", "reason"),
    [
        ("hold: periodic_hold", {"HoldReason": "Job exceeded the 72 h runtime"}, "walltime"),
        ("hold: periodic_hold", {"HoldReason": "Down for maintenance"}, "held"),
        ("hold: by the user", {"HoldReason": "it takes too long"}, "held"),
        ("remove: history", {"RemoveReason": "'RemoteWallClockTime > 60' is TRUE"}, "walltime"),
        ("remove: history", {"LastHoldReasonCode": 47}, "walltime"),
    ],
)
def test_a_pools_own_limit_on_time_counts_as_the_walltime(name, attributes, reason):
    assert replies.status(ad(name, **attributes)).reason == reason


def test_a_job_that_was_restarted_proves_nothing_by_completing():
    assert replies.status(ad("finished: history, whole record", NumShadowStarts=2)).dead == ()


def test_a_docker_container_is_not_proven_dead_by_the_end_of_its_job(pool, tmp_path):
    site = Site(provider="htcondor", worker=Worker(container="docker:python"))
    pool.answers["condor_q"] = listing(ad("finished: history, whole record"))
    assert HTCondorProvider(site, tmp_path).poll("run-", [ONE]) == {
        ONE: Ended("finished", "exit code 0", ("n1.pool.test",))
    }


@pytest.mark.parametrize(
    "name",
    [
        "hold: missing input file",
        "hold: submitted on hold",
        "quoting: $$(...) of an attribute that the node lacks",
    ],
)
def test_a_hold_that_cannot_pass_is_a_site_error(name):
    status = replies.status(ad(name))
    assert isinstance(status, Rejected)
    assert ad(name)["HoldReason"] in status.said


@pytest.mark.parametrize("release", [Reply(0), reply("remove: schedd paused")])
def test_a_hold_that_may_pass_is_released_three_times_and_then_given_up(pool, condor, release):
    pool.answers["condor_q"] = listing(ad("hold: executable absent on the node"))
    pool.answers["condor_release"] = release
    statuses = [condor.poll("run-", [ONE])[ONE] for _ in range(4)]
    assert [type(status) for status in statuses] == [Waiting, Waiting, Waiting, Rejected]
    assert pool.calls.count("condor_release") == 3


def test_a_successor_counts_the_releases_of_its_predecessor():
    held = ad("hold: executable absent on the node", NumHolds=4)
    assert isinstance(replies.status(held), Rejected)


def test_one_query_serves_all_allocations(pool, condor):
    pool.answers["condor_q"] = listing(
        ad("suspend: query"), ad("killed node: 5 s into a lease of 20 s", TWO)
    )
    assert condor.poll("run-", [ONE]) == {
        ONE: Running(("n1.pool.test",), suspended=True),
        TWO: Running(("n1.pool.test",)),
    }
    assert pool.calls == ["condor_q"]


def test_the_history_is_asked_once_about_a_job_that_left_the_queue(pool, condor):
    pool.answers["condor_q"] = listing(ad("query: running", TWO))
    pool.answers["condor_history"] = listing(ad("exit 3: history"))
    for _ in range(2):
        assert condor.poll("run-", [ONE, TWO])[ONE] == Ended("failed", "exit code 3")
    assert pool.calls == ["condor_q", "condor_history", "condor_q"]


@pytest.mark.parametrize(
    "answer", [reply("query: schedd paused"), reply("query: schedd stopped"), Reply(0, "[{")]
)
def test_a_failed_query_says_nothing_about_allocations(pool, condor, answer):
    pool.answers["condor_q"] = answer
    assert isinstance(condor.poll("run-", [ONE]), Unknown)


def test_an_allocation_is_watched_and_removed_at_the_schedd_that_took_it(pool, condor):
    far = Handle("run-1", "1", "other.pool.test")
    pool.answers["condor_q -name other.pool.test"] = listing(ad("query: running", far))
    pool.answers["condor_rm -name other.pool.test"] = Reply(0)
    assert isinstance(condor.poll("run-", [far])[far], Running)
    assert condor.cancel([far]) is None

    pool.answers["condor_q -name other.pool.test"] = reply("query: schedd paused")
    assert isinstance(condor.poll("run-", [far]), Unknown)


def test_a_removal_that_finds_nothing_is_an_error_only_if_the_job_is_still_there(pool, condor):
    pool.answers["condor_rm"] = reply("remove by name: no such job")
    assert condor.cancel([Handle("run-1", "1")]) is None
    pool.answers["condor_q"] = listing(ad("query: running"))
    assert isinstance(condor.cancel([Handle("run-1", "1")]), Unknown)


def test_a_request_that_nothing_matches_waits_with_a_rare_analysis(pool, condor, monkeypatch):
    pool.answers["condor_q"] = listing(ad("more CPUs than any node has: query"))
    pool.answers["analyse"] = reply("more CPUs than any node has: analysis")
    for now in (0, 100, 599, 600):
        monkeypatch.setattr(provider, "monotonic", lambda now=now: now)
        said = condor.poll("run-", [ONE])[ONE].said
        assert said.startswith("no match found; No machines matched")
        assert "no slot has TARGET.Cpus >= RequestCpus" in said
    assert pool.calls.count("analyse") == 2


def test_busy_nodes_are_not_called_unsuitable():
    said = replies.analysis(RECORDED["all nodes busy: analysis"]["stdout"])
    assert said == "machines: 2 are able to run your job"


VALUES = st.none() | st.booleans() | st.integers(-1, 50) | st.text() | st.lists(st.integers())


@given(st.dictionaries(st.sampled_from(replies.ATTRIBUTES), VALUES))
def test_any_ad_has_a_status_and_only_completion_proves_death(found):
    status = replies.status(found)
    assert isinstance(replies.handle(found), Handle)
    assert not getattr(status, "dead", ()) or found["JobStatus"] == 4


@given(st.sampled_from(sorted(RECORDED)), st.integers(0, 600), st.text(max_size=20))
def test_a_damaged_reply_is_read_without_an_exception(name, cut, noise):
    text = (RECORDED[name]["stdout"] + RECORDED[name]["stderr"])[:cut] + noise
    assert replies.refusal(text).said
    assert isinstance(replies.ads(text), list | Unknown)
    assert "\n" not in replies.analysis(text)
    assert (replies.accepted(text) or "0").isdigit()


def test_an_analysis_that_counts_slots_by_name_is_read_too():
    text = (
        "     12 slots are rejected by your job's requirements\n      0 slots match and are idle\n"
    )

    assert replies.analysis(text) == "machines: 12 slots are rejected by your job's requirements"


@pytest.mark.parametrize(
    ("code", "subcode", "words", "reason", "key"),
    [
        (21, 104, "disk usage exceeded allocated disk", "failed", "allocation.disk"),
        (34, 104, "Job has exceeded allocated disk (1 GB).", "failed", "allocation.disk"),
        (21, 101, "CPU usage exceeded request_cpus", "failed", "allocation.cores"),
        (21, 102, "over the limit", "failed", "allocation.memory"),
        (26, 0, "Job is over its disk request", "failed", "allocation.disk"),
        (21, 103, "in the administrator's own words", "walltime", ""),
        (1, 0, "held while I look at the disk", "held", ""),
    ],
)
def test_a_hold_names_what_was_outgrown(code, subcode, words, reason, key):
    held = {"JobStatus": 5, "HoldReasonCode": code, "HoldReasonSubCode": subcode}

    status = replies.status(held | {"HoldReason": words})

    assert (status.reason, status.key) == (reason, key)
