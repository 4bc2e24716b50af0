"""A query looks at one window of jobs, and what matters may lie in any window."""

from types import SimpleNamespace

import pytest

from pilotage.cli.commands import recorded
from pilotage.cli.display import polling
from pilotage.inspection import reasons
from pilotage.ledger import directory, hold
from pilotage.ledger.pages import every
from pilotage.ledger.queries import paging
from pilotage.web import markup, timeline
from tests.ledger.helpers import jobs, key


@pytest.fixture
def ledger(tmp_path, monkeypatch):
    monkeypatch.setattr(paging, "WINDOW", 7)
    held = hold.acquire(directory.create(tmp_path / "run").layout, 600)
    ledger = held.open_ledger()
    ledger.write(jobs(range(1, 21), "done", "align"))
    ledger.write(jobs([21], "failed", "align", detail={"cause": "exit", "summary": "1"}))
    ledger.write(jobs([22], "running", "align"))
    ledger.write(jobs([23], step="merge", extra={"after": [key(22).hex()]}))
    ledger.write(jobs(range(24, 41), "done", "other"))
    yield ledger
    held.release()


@pytest.fixture
def query(ledger):
    return lambda name, /, **arguments: ledger.query(name, arguments)


def test_a_steps_failures_come_first_however_late_they_are(query):
    found = recorded.select(query, "align", ("failed", "running", "done"))
    assert [job["id"] for job in found] == [21, 22, *range(1, 21)]


def test_why_finds_a_blocked_job_before_many_finished_ones(query):
    assert "job 23 (merge), waits for job 22" in "".join(reasons.waiting(query))


def test_the_timeline_shows_a_running_job_after_many_finished_ones(query):
    def items(name, **arguments):
        return (row | {"node": "n1"} for row in every(query, name, **arguments))

    picture = timeline.Timeline(SimpleNamespace(query=query, items=items)).draw(live=True)
    assert 'class="running" data-job="22"' in markup.render(picture)


def test_following_looks_only_at_jobs_that_have_news(ledger, query):
    looked = []
    printer = SimpleNamespace(catch_up=lambda job: looked.append(job["id"]))
    polls = polling.of_step(query, printer, None)
    assert [next(polls), next(polls)] == [True, True]
    assert looked == [21]
    ledger.write(jobs([41], "failed", "other"))
    assert [next(polls), next(polls)] == [True, True]
    assert looked == [21, 41]
