import pytest

from pilotage.ledger import directory, hold
from pilotage.ledger.records import Changes, WorkerRow
from tests.ledger.helpers import hello, jobs

pytestmark = pytest.mark.slow

STUDY = """
[steps.align]
foreach = {range = [1, 11]}
run = '''case $item in
    1|2|3) echo "error: cannot open reads/$item.fq" >&2; echo halted >&2; exit 1;;
    4|5) echo "the index is out of date" >&2; exit 1;;
esac'''

[steps.sort]
foreach = {step = "align"}
run = "true"

[steps.summary]
after = ["sort"]
run = "true"
"""


def row(page, title, key):
    return page.text(f'[data-key="{title}"] tr[data-key="{key}"]')


def test_a_pipeline_that_stopped_early_shows_what_never_ran_and_why(local, page):
    local.write("p.toml", STUDY)
    assert local.pilotage("run", "p.toml", "--run", "run").returncode == 1

    for show in (page.live, page.report):
        show(local)
        assert "6 of 11" in row(page, "Steps", "sort")
        green = page.ask('tr[data-key="sort"] rect.done', "it.getBoundingClientRect().width")
        assert green == pytest.approx(page.ask(".progress", "it.clientWidth") * 6 / 11, abs=1)
        assert "Jobs of align failed" in row(page, "Steps", "summary")
        assert page.ask(".graph", "it.querySelectorAll('path').length") == 2
        first, second = page.text(".cause"), page.text(".cause + .cause")
        assert "3 jobs of align" in first and "cannot open reads/" in first
        assert "2 jobs of align" in second and "the index is out of date" in second
        assert page.text(".cause + .cause p") in ("Names: 4, 5", "Names: 5, 4")
        assert f"resubmit {local.folder}/run --failed" in page.text('[data-key="Failures"]')

    page.resize(390)
    assert page.ask("html", "it.scrollWidth") <= 390
    cut_off = (
        "[...it.querySelectorAll('td, pre')].filter(e => e.getBoundingClientRect().right > 390)"
    )
    assert page.ask("body", cut_off) == []
    assert page.ask(".ticks1 text", "it.getBoundingClientRect().height") >= 11

    local.write("p.toml", STUDY.replace("exit 1", "exit 0"))
    page.report(local)
    assert f"pilotage run {local.folder}/p.toml" in page.text('[data-key="Failures"]')


def record(local, *attempts):
    """A run whose attempts each have a step, a state, a start, seconds, a peak and a cause."""
    held = hold.acquire(directory.create(local.folder / "run").layout, 600)
    ledger = held.open_ledger()
    ledger.write(Changes(workers={"w": WorkerRow(hello("w", ""), "gone", "")}))
    for number, (step, state, start, seconds, peak, cause) in enumerate(attempts, 1):
        changes = jobs([number], state, step, detail={"cause": cause, "summary": cause})
        [outcome] = changes.outcomes
        outcome.start, outcome.duration, outcome.peak = start * 10**6, seconds * 10**6, peak
        ledger.write(changes)
    ledger.commit()
    held.release()


def test_advice_lies_above_a_limit_that_stopped_a_job(local, page):
    record(
        local,
        ("slow", "done", 0, 5, 2**20, ""),
        ("slow", "failed", 0, 70, 2**20, "time"),
        ("large", "failed", 0, 1, 100 * 2**20, "memory"),
    )
    page.report(local)
    slow, large = row(page, "Resources", "slow"), row(page, "Resources", "large")
    assert "over 70 s" in slow and 'time = "3m"' in slow
    assert "over 100 MiB" in large and 'memory = "200MB"' in large


def test_idle_time_is_folded_and_the_timeline_zooms(local, page):
    record(local, ("a", "done", 1000, 3, 0, ""), ("a", "done", 1543, 3, 0, ""))
    page.report(local)
    width = "it.getBoundingClientRect().width"
    whole = page.ask("#timeline", width)
    assert page.ask(".bars rect", width) > 0.4 * whole
    assert page.ask(".cores .used", "it.getBBox().height") == 100
    assert "folded up: 9 min" in page.text("#timeline")
    page.click("#zoom16")
    assert page.ask(".bars rect", width) > 16 * 0.4 * whole
