"""Replies that real clusters gave, replayed through the parsers."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pilotage.providers import Busy, Ended, Granted, Handle, Rejected, Running, Unknown, Waiting
from pilotage.providers.commands import Reply
from pilotage.providers.slurm import hostlist, replies
from pilotage.providers.slurm.evidence import SETTLE, Evidence

RECORDED = [
    case
    for path in sorted(Path(__file__).with_name("recorded").glob("slurm*.json"))
    for case in json.loads(path.read_text())
]
KINDS = {
    "granted": Granted,
    "tempfail": Busy,
    "site-error": Rejected,
    "unknown": Unknown,
    "waiting": Waiting,
    "running": Running,
}
ENDINGS = {
    "ended:completed": "finished",
    "ended:cancelled": "cancelled",
    "ended:held": "held",
    "ended:timeout": "walltime",
    "ended:preempted": "preempted",
    "ended:node-failure": "node_failure",
    "ended:launcher-killed": "failed",
    "job-failed": "failed",
}
# Here the words do not reveal the truth, so the reading is the one that loses nothing.
CAUTIOUS = {
    "sbatch: MaxSubmitJobs is 0": Busy,
    "salloc: MaxSubmitJobs is 0": Busy,
    "salloc --immediate: association MaxWall exceeded": Busy,
    "salloc --immediate: too much memory, others queued": Busy,
    "squeue: QOS CPUs per user below the request": Waiting,
    "squeue: output directory is missing": Ended,
    "squeue: by name, after a refused --immediate": Ended,
}


def recorded(program, wanted=lambda case: True):
    cases = [c for c in RECORDED if c["argv"][0] == program and "--test-only" not in c["argv"]]
    cases = list(filter(wanted, cases))
    assert cases
    return pytest.mark.parametrize("case", cases, ids=[case["case"] for case in cases])


def reply(case):
    return Reply(case["exit"], case["stdout"], case["stderr"])


def expected(case):
    return CAUTIOUS.get(case["case"]) or KINDS[case["means"]]


@recorded("sbatch")
def test_sbatch(case):
    assert isinstance(replies.sbatch("run-1", reply(case)), expected(case))


@recorded("salloc", lambda c: "--quiet" not in c["case"] and "cancelled while" not in c["case"])
def test_salloc(case):
    immediate = any(word.startswith("--immediate") for word in case["argv"])
    accepted = case["exit"] is None or "Granted" in case["stderr"]

    outcome = replies.salloc("run-1", case["stderr"], case["exit"], immediate)

    assert isinstance(outcome, Granted if accepted else expected(case))


@recorded("squeue", lambda case: "%i|%T|%r" in case["argv"] and case["stdout"].count("\n") == 1)
def test_squeue(case):
    id, state, reason = case["stdout"].strip().split("|")
    [row] = replies.queue(Reply(0, f"pilotage|{id}|{state}||N/A|run-1|{reason}\n"))

    status = replies.status(row)

    if "ignores the status of srun" in case["case"]:
        assert status.reason == "finished"
    elif case["means"] in ENDINGS:
        assert (status.reason, status.dead) == (ENDINGS[case["means"]], ())
    else:
        assert isinstance(status, expected(case))


@recorded("squeue", lambda case: case["exit"] != 0)
def test_a_failed_squeue_is_never_an_empty_queue(case):
    assert isinstance(replies.queue(reply(case)), Unknown)


@recorded("scancel")
def test_scancel(case):
    assert isinstance(replies.cancelled(reply(case)), Unknown) == (case["means"] == "unknown")


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("invalid partition", "slurm.partition"),
        ("invalid account", "slurm.account"),
        ("invalid qos", "slurm.qos"),
        ("invalid constraint", "slurm.constraint"),
        ("invalid reservation", "slurm.reservation"),
        ("invalid node name", "slurm.nodelist"),
        ("invalid option", "slurm.options"),
        ("too much memory, EnforcePartLimits=NO", "allocation.memory"),
        ("too much time, EnforcePartLimits=ALL", "allocation.walltime"),
        ("QOS MaxWall exceeded, DenyOnLimit", "allocation.walltime"),
    ],
)
def test_a_site_error_names_its_key(name, key):
    [case] = [case for case in RECORDED if case["case"] == f"sbatch: {name}"]

    assert replies.sbatch("run-1", reply(case)).key == key


@recorded("sbatch", lambda case: case["means"] == "tempfail")
def test_only_a_submit_limit_is_called_one(case):
    busy = replies.sbatch("run-1", reply(case))

    assert (busy.limit, busy.ambiguous) == ("MaxSubmit" in case["case"], False)


def test_banners_and_clusters_do_not_mislead():
    banner = "-----\n Welcome to Stampede3 \n-----\n2026\n--> Verifying 4 jobs...OK\n"

    assert replies.sbatch("a", Reply(0, f"{banner}123;c2\n")) == Granted(Handle("a", "123", "c2"))
    assert isinstance(replies.sbatch("a", Reply(0, "--> 4 jobs\n")), Unknown)
    assert replies.sbatch("a", Reply(1, banner, "over your disk quota")).ambiguous
    assert replies.queue(Reply(0, f"{banner}CLUSTER: c2\n")) == []


def test_half_a_line_from_salloc_is_not_yet_an_id():
    assert replies.salloc("a", "salloc: Granted job allocation 12", None, False) is None


def test_a_new_state_counts_as_running_and_one_partitions_limit_is_not_the_others():
    new = replies.Row("1", "HIBERNATING", "n[1-2]", "", "a", "None")
    limited = replies.Row("1", "PENDING", "", "N/A", "a", "PartitionTimeLimit")

    assert replies.status(new) == Running(("n1", "n2"))
    assert replies.status(limited, partitions=2) == Waiting("PartitionTimeLimit")


def test_host_lists_are_expanded():
    expanded = hostlist.expand("n[08-10,2],gpu1,r[1-2]c[5]")

    assert expanded == ("n08", "n09", "n10", "n2", "gpu1", "r1c5", "r2c5")


def test_only_nodes_that_stayed_healthy_are_dead():
    evidence = Evidence.about(Ended("cancelled", "", ("fine", "healed", "lost")))

    evidence.record_check({"fine", "lost"}, 0)
    assert evidence.dead == () and not evidence.is_check_due(SETTLE / 2)
    assert evidence.is_check_due(SETTLE)
    evidence.record_check({"fine", "healed"}, SETTLE)

    assert evidence.dead == ("fine",) and not evidence.is_check_due(9 * SETTLE)
    assert not Evidence.about(Ended("node_failure", "", ("fine",))).is_check_due(0)


def test_silent_and_drained_nodes_are_not_healthy():
    lines = ["a|idle", "b|mixed-", "c|idle*", "d|down", "e|drained", "f|completing*"]

    assert replies.healthy(Reply(0, "".join(f"pilotage|{x}\n" for x in lines))) == {"a", "b"}


noise = (
    st.text()
    | st.text("pilotage|0123456789[]-,;\n ")
    | st.sampled_from([case["stderr"] for case in RECORDED])
)


@given(st.none() | st.integers(1, 255), noise, noise)
def test_a_failed_command_is_never_read_as_success(exit, stdout, stderr):
    failed = Reply(exit, stdout, stderr)

    assert isinstance(
        replies.sbatch("a", failed), Unknown if exit is None else Busy | Rejected | Unknown
    )
    assert isinstance(replies.queue(failed), Unknown)
    assert isinstance(replies.healthy(failed), Unknown)


@given(noise, noise, noise)
def test_whatever_follows_a_grant_or_fills_a_running_row_changes_nothing(output, nodes, reason):
    log = f"salloc: Granted job allocation 7\n{output}"

    assert replies.salloc("a", log, 1, True) == Granted(Handle("a", "7"))
    assert isinstance(replies.status(replies.Row("7", "RUNNING", nodes, "", "a", reason)), Running)


@pytest.mark.parametrize(
    ("words", "meaning"),
    [
        ("Unexpected missing socket error", Unknown("")),
        ("Unable to contact slurm controller (shutdown failure)", Unknown("")),
        ("Rate limit exceeded, please retry later", Busy("")),
        ("Unable to create job record, try again", Busy("")),
        ("Requested reservation not usable now", Busy("")),
        ("System submissions disabled", Busy("")),
        ("Job can not start due to maintenance reservation.", Busy("")),
        ("Invalid authentication credential", Busy("")),
        ("Access/permission denied", Rejected("", "slurm")),
        ("Job dependency problem", Rejected("", "slurm.options")),
        ("Requested nodes not in this partition", Rejected("", "slurm.nodelist")),
        ("Memory required by task is not available", Rejected("", "allocation.memory")),
        ("Invalid Trackable RESource (TRES) specification", Rejected("", "allocation.gpus")),
        ("Requested GRES option unsupported by configured", Rejected("", "allocation.gpus")),
    ],
)
def test_slurms_rarer_errors_are_understood(words, meaning):
    refusal = replies.refusal(Reply(1, stderr=f"Batch job submission failed: {words}"))

    assert replace(refusal, said="") == meaning


def test_a_job_queued_as_invalid_account_may_yet_start():
    row = replies.Row("1", "PENDING", "", "N/A", "a", "InvalidAccount")

    assert replies.status(row) == Waiting("InvalidAccount")


def test_a_healthy_namesake_on_another_cluster_does_not_vouch_for_a_node():
    assert replies.healthy(Reply(0, "pilotage|n1|idle\npilotage|n1|down*\n")) == set()
