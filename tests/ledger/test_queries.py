import json
from base64 import b64decode

import pytest

from pilotage.ledger.errors import QueryError
from pilotage.ledger.queries import history, paging
from pilotage.ledger.records import AllocationRow, Changes, SiteRow, WorkerRow
from tests.ledger.helpers import hello, jobs, key


@pytest.fixture
def ask(ledger, monkeypatch):
    monkeypatch.setattr(paging, "WINDOW", 7)
    monkeypatch.setattr(history, "_UNSUCCESSFUL", 4)
    ledger.write(jobs(range(1, 21), "done", "align", detail={"outputs": ["a.bam"]}))
    ledger.write(jobs(range(21, 27), "failed", "align", detail={"cause": "exit", "summary": "1"}))
    ledger.write(jobs([27], "leased", "align", extra={"name": "100%_Done", "stamp": "s"}))
    ledger.write(jobs([28], step="merge", extra={"after": [key(n).hex() for n in (1, 21, 27)]}))
    return lambda query, **arguments: json.loads(json.dumps(ledger.query(query, arguments)))


def every(ask, query, **arguments):
    page = ask(query, **arguments)
    more = [] if page["next"] is None else every(ask, query, **arguments | {"after": page["next"]})
    return page["items"] + more


def test_a_leased_job_counts_as_waiting(ask):
    assert ask("status")["jobs"] == {
        "waiting": 2,
        "running": 0,
        "done": 20,
        "failed": 6,
        "cancelled": 0,
    }
    align, merge = ask("steps")
    assert (align["step"], align["jobs"]["waiting"], align["duration"]) == ("align", 1, 2.0)
    assert align["rate"] == pytest.approx(20 / 21)
    assert (merge["step"], merge["duration"], merge["rate"]) == ("merge", None, None)


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("limit", [1, 3, 7, 1000])
def test_pages_hold_each_job_and_attempt_once(limit, backwards, ask):
    for query, count in ("jobs", 28), ("attempts", 26):
        found = [row["id"] for row in every(ask, query, limit=limit, backwards=backwards)]
        assert found == sorted(range(1, count + 1), reverse=backwards)


@pytest.mark.parametrize(
    ("filters", "ids"),
    [
        ({"state": "waiting"}, [27, 28]),
        ({"step": "align", "state": "waiting"}, [27]),
        ({"step": "' OR 1 --"}, []),
        ({"name": "100%_Done"}, [27]),
        ({"search": "%"}, [27]),
        ({"search": "MERG"}, [28]),
        ({"search": "12"}, [12]),
    ],
)
def test_jobs_are_filtered_by_plain_text(filters, ids, ask):
    assert [job["id"] for job in every(ask, "jobs", **filters)] == ids


def test_a_page_of_long_rows_is_cut_short(ask, ledger):
    ledger.write(jobs(range(29, 35), "done", detail={"outputs": ["x" * 2**20]}))
    page = ask("jobs", after=28)
    assert (len(page["items"]), page["next"]) == (2, 30)


def test_a_job_tells_its_story_and_gives_its_result(ask):
    waiting = ask("job", id=28)
    assert [(job["id"], job["state"]) for job in waiting["waits_on"]] == [
        (21, "failed"),
        (27, "waiting"),
    ]
    assert [(a["verdict"], a["cause"]) for a in ask("job", id=21)["attempts"]] == [
        ("failed", "exit")
    ]
    assert ask("job", key=key(3).hex())["outputs"] == ["a.bam"]
    assert ask("job", name="100%_Done")["stamp"] == "s"
    assert b64decode(ask("result", id=3)["result"]) == b"result 3"
    assert ask("result", id=28)["result"] is None
    assert ask("job", id=99) is ask("job", id=10**30) is ask("result", name="nobody") is None


def test_failures_are_grouped_and_forgotten_once_mended(ask, ledger):
    ledger.write(jobs([21], "done", "align"))
    ledger.write(jobs([22], "failed", "align", detail={"cause": "time", "summary": "slow"}))
    groups = [(group["cause"], group["jobs"]) for group in every(ask, "failures")]
    assert groups == [("exit", [23, 24]), ("exit", [25, 26]), ("time", [22])]


def test_usage_adds_up_over_pages_and_a_timeline_can_be_thinned(ask):
    pages = every(ask, "usage")
    totals = [sum(row[n] for row in pages) for n in ("done", "core_seconds", "lost_core_seconds")]
    assert totals == [20, 26 * 4, 6 * 4]
    assert [row["id"] for row in every(ask, "attempts", every=10, limit=1)] == [10, 20]


def test_the_ledger_stamps_each_time_once(ask, ledger):
    def become(allocation, worker):
        row = AllocationRow(1, "a1", "s", allocation, "7", "", "", "", ())
        ledger.write(
            Changes(allocations={1: row}, workers={"w": WorkerRow(hello("w", "a1"), worker, "")})
        )
        return ask("allocations")["items"][0], ask("workers")["items"][0]

    queued, joined = become("queued", "connected")
    assert (queued["started"], joined["ended"], ask("status")["cores"]) == (None, None, 4)
    running, _ = become("running", "silent")
    ended, gone = become("ended", "gone")
    assert (
        queued["asked"] == ended["asked"] < running["started"] == ended["started"] < ended["ended"]
    )
    assert joined["joined"] == gone["joined"] < gone["ended"]
    assert ask("status")["allocations"] == ask("workers", live=True)["items"] == []
    assert ask("job", id=1)["node"] == "n1"

    site = SiteRow("s", "{}", True, "busy", 60.0)
    ledger.write(Changes(sites={"s": site}, notices=[("tempfail", "old"), ("tempfail", "new")]))
    (notice,) = ask("notices", backwards=True, limit=1)["items"]
    assert notice["text"] == "new"
    assert ask("sites")[0]["next_try"] - notice["time"] == pytest.approx(60)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("nothing", {}), ("job", {}), ("job", {"key": "x"}), ("status", {"a": 1})],
)
def test_a_wrong_query_is_an_error_of_ours(name, arguments, ledger):
    with pytest.raises(QueryError, match=name):
        ledger.query(name, arguments)
